"""Jumanji's environments. One policy makes all of a step's choices, also for a team."""

import functools
import math
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import jumanji
import numpy as np
from jumanji import specs

from purejaxppo.envs.suites.built import Built, scalars
from purejaxppo.types import Array, PyTree, TimeStep


class JumanjiEnv(Built):
    limit_parameter = "time_limit"

    @functools.cached_property
    def _mask_shape(self) -> tuple[int, ...] | None:
        first = jax.eval_shape(self.env.reset, jax.random.PRNGKey(0))[1]
        return getattr(getattr(first.observation, "action_mask", None), "shape", None)

    @functools.cached_property
    def _joint(self) -> bool:
        """The mask covers combinations, such as (row, column), which must be one choice."""
        spec = self.env.action_spec
        several = isinstance(spec, specs.MultiDiscreteArray) and not hasattr(self.env, "num_agents")
        return several and self._mask_shape == tuple(np.asarray(spec.num_values))

    @functools.cached_property
    def action_space(self) -> Any:
        spec, mask = self.env.action_spec, self._mask_shape
        if mask and (self._joint or spec.shape == ()):
            return gymnasium.spaces.Discrete(math.prod(mask))
        if mask:
            return gymnasium.spaces.MultiDiscrete(np.full(spec.shape, mask[-1]))
        low, high = (np.full(spec.shape, x, spec.dtype) for x in (spec.minimum, spec.maximum))
        if jnp.issubdtype(spec.dtype, jnp.floating):
            return gymnasium.spaces.Box(low, high)
        if spec.shape == ():
            return gymnasium.spaces.Discrete(int(high - low) + 1, start=int(low))
        return gymnasium.spaces.MultiDiscrete(high - low + 1, start=low)

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        state, first = self.env.reset(jax.random.key_data(key))
        return state, _seen(first.observation)

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        if self._joint:
            action = jnp.stack(jnp.unravel_index(action, self._mask_shape or ()))
        action = jnp.asarray(action, self.env.action_spec.dtype)
        after, now = self.env.step(state, action)
        # Most of them call their time limit a termination.
        lifted = self.unlimited.step(state, action)[1]
        terminated = lifted.last() & (lifted.discount == 0).all()
        return after, _seen(now.observation).replace(
            reward=now.reward.sum(),
            terminated=terminated,
            truncated=now.last() & ~terminated,
            info=scalars(now.extras or {}),
        )


def _seen(observation: PyTree) -> TimeStep:
    """Nested fields become keys such as "agent_position.row"."""
    leaves = jax.tree.leaves_with_path(observation)
    obs = {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}
    mask = obs.get("action_mask")
    return TimeStep(obs.get("", obs), action_mask=None if mask is None else mask.ravel())


def names() -> list[str]:
    return sorted(jumanji.registered_environments())


def make(name: str, parameters: dict[str, Any]) -> JumanjiEnv:
    return JumanjiEnv.named(f"jumanji/{name}", functools.partial(jumanji.make, name), parameters)


def adapt(env: Any) -> JumanjiEnv:
    if env.unwrapped is not env:
        raise ValueError("Give Jumanji's environment without wrappers: pass env.unwrapped.")
    return JumanjiEnv(env, type(env).__name__, {})
