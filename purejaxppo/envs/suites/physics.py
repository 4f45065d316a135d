"""What brax and MuJoCo Playground share: their steps, and a MuJoCo model's fields."""

import dataclasses
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from purejaxppo.envs.adapter import Adapter, Physical
from purejaxppo.envs.mujoco import constants, fields
from purejaxppo.envs.suites.built import Clocked, scalars
from purejaxppo.types import Array, PyTree, TimeStep


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PhysicsEnv(Adapter, Physical):
    env: Any
    name: str
    arguments: dict[str, Any]
    episode_length: Any = 1000

    limit_parameter = "episode_length"

    @property
    def action_space(self) -> Any:
        return gymnasium.spaces.Box(-1.0, 1.0, (self.env.action_size,), np.float32)

    def reset(self, key: Array) -> tuple[Clocked, TimeStep]:
        # Users' environments keep the key in `info`, and expect brax's own, untyped kind.
        state = self.own_reset(jax.random.key_data(key))
        return Clocked(state, jnp.int32(0)), TimeStep(state.obs)

    def step(self, key: Array, state: Clocked, action: Array) -> tuple[Clocked, TimeStep]:
        # Both suites write into the dicts of the state that they are given, so they get copies.
        inner = self.own_step(jax.tree.map(lambda x: x, state.inner), jnp.asarray(action, float))
        time = state.time + 1
        terminated, truncated = jnp.asarray(inner.done, bool), time >= self.episode_length
        ending = {"terminated": terminated, "truncated": truncated}
        now = TimeStep(inner.obs, reward=inner.reward, **ending, info=scalars(inner.metrics))
        return Clocked(inner, time), now

    def own_reset(self, key: Array) -> PyTree:
        return self.env.reset(key)

    def own_step(self, state: PyTree, action: Array) -> PyTree:
        return self.env.step(state, action)


def further_fields(model: Any, compiled: mujoco.MjModel) -> dict[str, Any]:
    """Those of an MJX model that can be changed, beside the ones with short names."""
    fixed = {*constants.fixed(model, compiled), *fields.SHORT_NAMES}
    return {name: fields.read(model, name) for name in fields.names(compiled) if name not in fixed}
