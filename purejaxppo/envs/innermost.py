"""What lies under all wrappers, so that they see one kind of environment whatever is inside."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from purejaxppo.envs.actions import read_action_space
from purejaxppo.envs.checks import mask_in
from purejaxppo.envs.parameters import changed
from purejaxppo.envs.wrapper import Wrapper
from purejaxppo.types import Array, PyTree, TimeStep


@dataclasses.dataclass(frozen=True, eq=False)
class _Innermost(Wrapper):
    """It reports the time limit that the task keeps, and a mask that is only in the observation."""

    at_limit: Any

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        return self._completed(self.env.reset(key))

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        return self._completed(self.env.step(key, state, action))

    def _completed(self, result: tuple[PyTree, TimeStep]) -> tuple[PyTree, TimeStep]:
        state, now = result
        if now.action_mask is None and isinstance(now.obs, dict) and "action_mask" in now.obs:
            choices = read_action_space(self.action_space).num_choices
            agents = getattr(self, "num_agents", None)
            now = now.replace(action_mask=mask_in(now.obs, choices, (agents,) if agents else ()))
        return state, now.replace(truncated=jnp.logical_or(now.truncated, self.at_limit))


def with_innermost(env: Any, at_limit: Any, limit: Any = None) -> Any:
    """`env` for one step, which is an episode's last if `at_limit`. `Trials` takes the `limit`."""
    if hasattr(type(env), "with_episode_limit"):
        return env.with_episode_limit(limit)
    if isinstance(env, Wrapper):
        return changed(env, env=with_innermost(env.env, at_limit, limit))
    return _Innermost(env, at_limit)
