"""Tiny environments whose right answers are known."""

from typing import Any

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from purejaxppo import TimeStep


def static(default):
    return struct.field(pytree_node=False, default_factory=lambda: default)


@struct.dataclass
class Counter:
    """Shows its step count and pays `pay` for each step, until `length`."""

    length: int = 4
    pay: float = 1.0
    ends_by: tuple = static(("truncated",))
    action_space: Any = static(Discrete(2))

    def reset(self, key):
        return 0, TimeStep(obs=np.zeros(1))

    def step(self, key, state, action):
        state += 1
        flags = dict.fromkeys(self.ends_by, state >= self.length)
        obs = jnp.array([state], float)
        return state, TimeStep(obs=obs, reward=self.pay, info={"steps": 1}, **flags)


class Bandit:
    """One step. It shows a random sign, and pays `reward(sign, action)`."""

    def __init__(self, reward, action_space=None, **extras):
        self.reward, self.extras = reward, extras
        self.action_space = action_space or Discrete(2)

    def reset(self, key):
        sign = jax.random.rademacher(key, (1,), float)
        return sign, TimeStep(obs=sign, **self.extras)

    def step(self, key, sign, action):
        reward = self.reward(sign[0], action)
        return sign, TimeStep(obs=sign, reward=reward, terminated=True, **self.extras)


class Cue:
    """Shows a sign once, and pays for naming it three steps later."""

    action_space = Discrete(2)

    def reset(self, key):
        sign = jax.random.rademacher(key, (), float)
        return (sign, 0), TimeStep(obs=jnp.array([sign, 0.0]))

    def step(self, key, state, action):
        sign, time = state[0], state[1] + 1
        reward = (time == 4) * sign * (2 * action - 1)
        obs = jnp.array([0.0, time / 4])
        return (sign, time), TimeStep(obs=obs, reward=reward, terminated=time == 4)


@struct.dataclass
class Walk:
    """A random walk with random endings of both kinds, which gives NaN at the rate `faults`."""

    faults: float = 0.0
    bad_starts: float = 0.0
    drift: float = 0.3
    action_space: Any = static(Discrete(3))

    def reset(self, key):
        start_key, fault_key = jax.random.split(key)
        x = jax.random.normal(start_key, (3,))
        x = jnp.where(jax.random.uniform(fault_key) < self.bad_starts, jnp.nan, x)
        return x, TimeStep(obs=x)

    def step(self, key, x, action):
        chance = jax.random.uniform(key, (4,))
        x = x + self.drift + 0.2 * jnp.sum(action) * jnp.array([1.0, -1.0, 0.5])
        x = jnp.where(chance[0] < self.faults / 2, jnp.nan, x)
        reward = jnp.where(chance[1] < self.faults / 2, jnp.inf, jnp.sin(x[0]) + chance[1])
        flags = {"terminated": chance[2] < 0.15, "truncated": chance[3] < 0.15}
        return x, TimeStep(obs=x, reward=reward, **flags)


SPACES = {
    "discrete": Discrete(3),
    "multi": MultiDiscrete([2, 3]),
    "box": Box(-1.0, 2.0, (2,)),
}


@struct.dataclass
class Everything:
    """Dict observations with an image, labelled endings, and masks or agents if asked for."""

    wind: float = 0.1
    kind: str = static("discrete")
    num_agents: int | None = static(None)
    family: str = static("gaussian")
    max_episode_steps = 6

    @property
    def action_space(self):
        return SPACES[self.kind]

    @property
    def exploration_priors(self):
        if self.kind == "discrete":
            return {1: distrax.Categorical(probs=np.array([0.6, 0.3, 0.1]))}
        if self.kind == "multi":
            return {1: {0: distrax.Categorical(probs=np.array([0.9, 0.1]))}}
        return {1: {1: distrax.Beta(2.0, 3.0) if self.family == "beta" else distrax.Normal(0, 1)}}

    def reset(self, key):
        return jnp.zeros(()), self._seen(key, 0.0)

    def step(self, key, x, action):
        x = x + self.wind + 0.1 * jnp.mean(action)
        agents = () if self.num_agents is None else (self.num_agents,)
        seen = self._seen(key, x).replace(reward=jnp.full(agents, jnp.cos(x)))
        return x, seen.replace(terminated=x > 0.9, ending=1, info={"x": x})

    def _seen(self, key, x):
        agents = () if self.num_agents is None else (self.num_agents,)
        noise = jax.random.uniform(key, (*agents, 32))
        obs = {"image": noise.reshape(*agents, 4, 4, 2), "secret": noise[..., :2] + x}
        choices = {"discrete": 3, "multi": 5}.get(self.kind)
        mask = choices and noise[..., :choices] > 0.3
        return TimeStep(obs=obs, action_mask=mask, active=noise[..., 9] > 0.3 if agents else None)


@struct.dataclass
class Tally:
    """An extension with every method. It counts its calls, and its parameters learn `goal`."""

    goal: float = 1.0
    size: int = 3

    def init(self, key, rollout):
        state = {"rollouts": 0, "batches": 0, "paid": 0.0, "drawn": jax.random.uniform(key)}
        return jnp.zeros(self.size), state

    def on_rollout(self, params, state, rollout):
        own = {"rollouts": state["rollouts"] + 1, "paid": state["paid"] + rollout.reward.sum()}
        return state | own, rollout.replace(reward=rollout.reward - rollout.reward.mean()), {}

    def on_batch(self, params, state, batch):
        extras = {"goal": jnp.full(batch.mask.shape, self.goal)}
        return state | {"batches": state["batches"] + 1}, batch.replace(extras=extras), {}

    def loss(self, params, state, minibatch, outputs, key):
        return jnp.square(params - minibatch.extras["goal"].mean()).sum(), {}

    def on_update(self, state, metrics):
        return state, {"ent_coef": 0.001 * state["rollouts"]}
