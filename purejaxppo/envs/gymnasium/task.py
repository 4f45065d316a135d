"""`GymnasiumTask`: what the learner must know of a Gymnasium environment, to build and to open."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from purejaxppo.config.validators import unknown_name
from purejaxppo.envs import wrappers as built_in
from purejaxppo.envs.actions import bounds_of, random_action, read_action_space
from purejaxppo.envs.checks import privileged_keys
from purejaxppo.envs.gymnasium.simulators import Simulators
from purejaxppo.envs.gymnasium.source import Source
from purejaxppo.envs.parameters import conform
from purejaxppo.envs.task import Randomize, Task
from purejaxppo.types import Array, PyTree, Scalars

_PROBED_STEPS = 1000  # of the episode that shows what `info` holds, at most
_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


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
            self._probe(envs)

    @contextlib.contextmanager
    def opened(self, count: int, params: Scalars, *, drawn: bool = False) -> Iterator[Simulators]:
        """Simulators that are built with those of `params` that differ from the task's own."""
        changes = {k: float(str(np.float32(x))) for k, x in params.items() if x != self.params[k]}
        source = dataclasses.replace(self.source, env_params={**self.source.env_params, **changes})
        with source.opened(count, drawn=drawn) as envs:
            yield self._simulators(envs)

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

    def _describe(self, envs: VectorEnv) -> None:
        if self.source.is_whole:
            names = "privileged_obs", "exploration_priors"
            found = {name: getattr(envs, name, None) for name in names} | {"limit": None}
        else:
            found = envs.get_attr("described")[0]  # type: ignore[attr-defined]
        obs_space, action_space = envs.single_observation_space, envs.single_action_space
        self.env = SimpleNamespace(observation_space=obs_space, action_space=action_space, **found)
        self.actions, self.obs_spec = read_action_space(action_space), _spec(obs_space)
        self.privileged = privileged_keys(self.env, self.obs_spec, strict=True)

    def _probe(self, envs: VectorEnv) -> None:
        """An episode of random play, since many tasks report their outcome only at its end."""
        self.masked, self.info_names = (discrete := bool(self.actions.discrete)), []
        simulators, bounds = self._simulators(envs), self.bounds({})

        @jax.jit
        def draw(number: Array, mask: Array | None) -> PyTree:
            return random_action(self.actions, jax.random.key(number), envs.num_envs, mask, bounds)

        simulators.reset(0)
        for number in range(_PROBED_STEPS):
            step = simulators.step(draw(number, simulators.mask))
            if (step.terminated | step.truncated).any():
                break
        if simulators.gave_masks and not discrete:
            raise ValueError("info['action_mask'] has no meaning for a Box of actions.")
        self.masked, self.info_names = simulators.gave_masks, sorted(simulators.unknown)

    def _simulators(self, envs: VectorEnv) -> Simulators:
        choices = self.actions.num_choices if self.masked else 0
        return Simulators(envs, self.obs_spec, self.info_names, choices)


def _spec(space: spaces.Space) -> PyTree:
    def leaf(part: Any) -> jax.ShapeDtypeStruct:
        if not isinstance(part, _ARRAYS):
            raise ValueError(
                f"The observation space {space} is not allowed: it must be a Box, a Discrete, a "
                "MultiDiscrete, a MultiBinary, or a Dict of those. Wrap the environment in "
                "gymnasium.wrappers.FlattenObservation."
            )
        return jax.ShapeDtypeStruct(part.shape, jax.dtypes.canonicalize_dtype(part.dtype))

    return {k: leaf(x) for k, x in space.items()} if isinstance(space, spaces.Dict) else leaf(space)
