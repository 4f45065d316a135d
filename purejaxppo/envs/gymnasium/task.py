"""`GymnasiumTask`: what the learner must know of a Gymnasium environment, to build and to open."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import VectorEnv

from purejaxppo.config.validators import unknown_name
from purejaxppo.envs import wrappers as built_in
from purejaxppo.envs.actions import bounds_of, read_action_space
from purejaxppo.envs.checks import privileged_keys
from purejaxppo.envs.gymnasium.layers import facts
from purejaxppo.envs.gymnasium.scores import reader_for
from purejaxppo.envs.gymnasium.simulators import Seen, Simulators
from purejaxppo.envs.gymnasium.single import ARRAYS
from purejaxppo.envs.gymnasium.source import Source
from purejaxppo.envs.parameters import conform, is_saved
from purejaxppo.envs.task import Randomize, Task
from purejaxppo.nesting import flat
from purejaxppo.types import Array, Scalars


class GymnasiumTask(Task):
    """It has no `reset` or `step` to compile: `opened` gives simulators in their place."""

    is_suite, in_turns, num_agents, num_seats, randomize = False, False, 1, 1, None

    def __init__(
        self,
        env: Any,
        env_params: Mapping[str, Any],
        wrappers: Sequence[Mapping],
        max_episode_steps: int | None,
        action_repeat: int,
        vectorization_mode: str = "sync",
    ) -> None:
        self.max_episode_steps, self.action_repeat = max_episode_steps, action_repeat
        self.wrappers, env_params = built_in.completed(wrappers, env_params)
        timing = max_episode_steps, action_repeat
        self.source = Source(env, env_params, self.wrappers, *timing, vectorization_mode)
        self.params = {name: jnp.float32(x) for name, x in self.source.floats().items()}
        with self.source.opened(1) as envs:
            self._describe(envs)
        self.seen, self.is_own_simulator = Seen(), self.source.is_own

    @property
    def info_names(self) -> list[str]:  # type: ignore[override]
        return self.seen.names

    @property
    def stacked(self) -> Collection[str] | bool:
        histories = (x["History"]["keys"] or True for x in self.wrappers if "History" in x)
        return next(histories, bool(self.env.stacks_frames))

    @property
    def masked(self) -> bool:  # type: ignore[override]
        return self.seen.masks

    @contextlib.contextmanager
    def opened(self, count: int, params: Scalars, *, drawn: bool = False) -> Iterator[Simulators]:
        """Simulators that are built with those of `params` that differ from the task's own."""
        changes = {k: float(str(np.float32(x))) for k, x in params.items() if x != self.params[k]}
        source = dataclasses.replace(self.source, env_params={**self.source.env_params, **changes})
        with source.opened(count, drawn=drawn) as envs:
            reader = functools.partial(reader_for, envs, source.atari) if source.is_whole else None
            yield Simulators(envs, self.obs_spec, self.seen, reader)

    def randomised(self, randomize: Randomize, fixed: Collection[str] = ()) -> Task:
        raise ValueError("randomize cannot reach into a Gymnasium environment's own reset.")

    def limit(self, params: Scalars) -> int | None:
        """The longest episode, where that is known."""
        return self.env.limit

    def bounds(self, params: Scalars) -> tuple[Array, Array] | None:
        """Those of a Box of actions, flat."""
        return bounds_of(self.env.action_space)

    def checked_parameters(self, values: Mapping[str, Any]) -> Scalars:
        """Values for some of the arguments that are floats, as arrays."""
        for name in values.keys() - self.params.keys():
            raise ValueError(
                f"{unknown_name('environment parameter', name, self.params)} Of a Gymnasium "
                "environment, only arguments that are floats can change during a run."
            )
        return {name: conform(name, x, self.params[name]) for name, x in values.items()}

    def expect(self, name: str) -> None:
        """A name of `info` that the learner reads, before any simulator has given it."""
        self.seen.column(name)

    def check_expected(self) -> None:
        """Once an episode has shown what `info` holds."""
        for name in set(self.seen.names) - self.seen.given:
            raise ValueError(
                f"{unknown_name('name in info', name, self.seen.given)} The first episode must "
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
        parts = flat(obs_space)
        arrays = {name: _spec(x) for name, x in parts.items() if isinstance(x, ARRAYS)}
        if not arrays:
            raise ValueError(
                f"The observation space {obs_space} is not allowed: it needs a Box, a Discrete, a "
                "MultiDiscrete or a MultiBinary, alone or in Dicts and Tuples."
            )
        self.unreadable = [*found.get("unreadable", ()), *(parts.keys() - arrays.keys())]
        self.env = SimpleNamespace(observation_space=obs_space, action_space=action_space, **found)
        self.actions, self.obs_spec = read_action_space(action_space), arrays.get("", arrays)
        keys = self.obs_spec if "" in arrays else arrays | dict.fromkeys(self.unreadable)
        self.privileged = privileged_keys(self.env, keys, strict=True)


def _spec(space: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(space.shape, jax.dtypes.canonicalize_dtype(space.dtype))
