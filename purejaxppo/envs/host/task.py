"""`HostTask`: what the learner must know of simulators in Python, and how to open them."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from purejaxppo.config.config import Config
from purejaxppo.config.frozen import FrozenDict
from purejaxppo.config.validators import unknown_name
from purejaxppo.envs import wrappers as built_in
from purejaxppo.envs.actions import read_action_space
from purejaxppo.envs.checks import privileged_keys
from purejaxppo.envs.host.kinds import kind_of
from purejaxppo.envs.host.layers import AGENTS, facts
from purejaxppo.envs.host.scores import reader_for
from purejaxppo.envs.host.simulators import Shown, Simulators
from purejaxppo.envs.host.single import ARRAYS
from purejaxppo.envs.host.source import name_of
from purejaxppo.envs.parameters import conform, is_saved
from purejaxppo.envs.task import EnvSpec, Task, control_of
from purejaxppo.nesting import flat
from purejaxppo.types import Scalars

_ATARI_FPS = 15  # its 60 frames a second, of which an action lasts four


class HostTask(Task):
    exact_spaces = True

    def __init__(
        self,
        env: Any,
        env_params: Mapping[str, Any],
        wrappers: Sequence[Mapping] = (),
        max_episode_steps: int | None = None,
        action_repeat: int = 1,
        vectorization_mode: str = "sync",
        shown: Shown | None = None,
    ) -> None:
        """`shown` is that of another task, whose simulators are of the same kind."""
        wrappers, env_params = built_in.completed(wrappers, env_params)
        timing = max_episode_steps, action_repeat
        self.source: Any = kind_of(env)(env, env_params, wrappers, *timing, vectorization_mode)
        self.params = {name: jnp.float32(x) for name, x in self.source.floats().items()}
        self.action_repeat, self.eval_params, self.shown = action_repeat, {}, shown or Shown()
        self.info_names, self.is_own_simulator = self.shown.names, self.source.is_own
        with self.source.opened(1) as envs:
            self._describe(envs)
        histories = (x["History"]["keys"] or True for x in wrappers if "History" in x)
        self.stacked = next(histories, bool(self.env.stacks_frames))

    @property
    def masked(self) -> bool:  # type: ignore[override]
        return self.shown.masks

    @contextlib.contextmanager
    def opened(self, count: int, params: Scalars, *, drawn: bool = False) -> Iterator[Simulators]:
        """Simulators that are built with those of `params` that differ from the task's own."""
        changes = {k: float(str(np.float32(x))) for k, x in params.items() if x != self.params[k]}
        source = dataclasses.replace(self.source, env_params={**self.source.env_params, **changes})
        with source.opened(count, drawn=drawn) as envs:
            reader = functools.partial(reader_for, envs, source.atari) if source.is_whole else None
            yield Simulators(envs, self.obs_spec, self.shown, reader)

    def origin(self, cfg: Config, by_name: bool) -> EnvSpec:
        source, timing = self.source, (cfg.max_episode_steps, self.action_repeat)
        given = FrozenDict(source.env_params)
        spec = EnvSpec(name_of(source.env), given, *timing, self.masked, source.wrappers)
        return spec._replace(control=self._control)

    def limit(self, params: Scalars) -> int | None:
        return self.env.limit

    def refusals(self, cfg: Config) -> Iterator[str]:
        yield from list(self.source.refusals(cfg)) or super().refusals(cfg)

    def checked_parameters(self, values: Mapping[str, Any]) -> Scalars:
        for name in values.keys() - self.params.keys():
            raise ValueError(
                f"{unknown_name('environment parameter', name, self.params)} Of a simulator, "
                "only arguments that are floats can change during a run."
            )
        return {name: conform(name, x, self.params[name]) for name, x in values.items()}

    def expect(self, name: str = "", masks: bool = False) -> bool:
        self.shown.masks |= masks
        return bool(name and name not in self.info_names and self.shown.column(name))

    def check_expected(self) -> None:
        """Once an episode has shown what `info` holds."""
        for name in set(self.shown.names) - self.shown.given:
            raise ValueError(
                f"{unknown_name('name in info', name, self.shown.given)} The first episode must "
                "have it, as 0 where it does not apply."
            )

    def _describe(self, envs: VectorEnv) -> None:
        obs_space, action_space = envs.single_observation_space, envs.single_action_space
        found = facts(envs) if self.source.is_whole else envs.get_attr("facts")[0]  # type: ignore[attr-defined]
        if found["normalizes_obs"] and not is_saved():
            raise ValueError(
                "NormalizeObservation keeps its statistics in the simulator, where a saved or an "
                "evaluated policy would lose them. Take it out, with any clip after it: "
                "normalize_obs and obs_clip do the same, and are on by default."
            )
        self._control = control_of({"dt": found.pop("dt", None)})
        self.agents_at_once = found.pop(AGENTS, None)
        if self.agents_at_once:
            self.num_agents = self.num_seats = self.agents_at_once
            action_space, obs_space = action_space[0], _one_agent(obs_space)  # type: ignore[index]
            for seat in range(self.num_seats):
                self.expect(f"return_{seat}")
        parts = flat(obs_space)
        arrays = {name: _spec(x) for name, x in parts.items() if isinstance(x, ARRAYS)}
        if not arrays:
            raise ValueError(
                f"The observation space {obs_space} is not allowed: it needs a Box, a Discrete, a "
                "MultiDiscrete or a MultiBinary, alone or in Dicts and Tuples."
            )
        self.unreadable = [*found.get("unreadable", ()), *(parts.keys() - arrays.keys())]
        self.env = SimpleNamespace(observation_space=obs_space, action_space=action_space, **found)
        self.env.render = lambda pixels: pixels  # which are all that a frame has of its state
        self.env.dt = self.action_repeat / (envs.metadata.get("render_fps") or _ATARI_FPS)
        self.actions, self.obs_spec = read_action_space(action_space), arrays.get("", arrays)
        keys = self.obs_spec if "" in arrays else arrays | dict.fromkeys(self.unreadable)
        self.privileged = privileged_keys(self.env, keys, strict=True)


def _one_agent(space: Any) -> spaces.Dict:
    return spaces.Dict(
        {k: spaces.Box(x.low[0], x.high[0], dtype=x.dtype) for k, x in space.items()}
    )


def _spec(space: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(space.shape, jax.dtypes.canonicalize_dtype(space.dtype))
