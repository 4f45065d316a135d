"""A one-legged robot whose file has a mesh, an include, a keyframe and sensors."""

import copy

import jax
import jax.numpy as jnp
import mujoco
from flax import struct

from purejaxppo import MujocoEnv, TimeStep


@struct.dataclass
class Hop(MujocoEnv):
    xml, substeps, max_episode_steps = "models/hopper.xml", 3, 6
    forward: float = 1.0

    def reset(self, key):
        data = self.initial(keyframe="crouch", qvel=0.1 * jax.random.normal(key, (5,)))
        return data, TimeStep(jnp.concatenate([data.qpos, data.qvel]))

    def step(self, key, data, action):
        data = self.simulate(data, action)
        obs, reward = jnp.concatenate([data.qpos, data.qvel]), self.forward * data.qvel[0]
        return data, TimeStep(obs, reward=reward, info={"mass": self.parameter("mass").sum()})


def with_fields(model, fields):
    """As MuJoCo's manual says to change a model."""
    model = copy.copy(model)
    for name, value in fields.items():
        setattr(model.opt if "." in name else model, name.removeprefix("opt."), value)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def by_mj_step(model, ctrl, steps):
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    data.ctrl = ctrl
    mujoco.mj_step(model, data, steps)
    return data
