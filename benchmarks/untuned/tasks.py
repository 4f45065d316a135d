"""The tasks, of which a third were set aside before any setting was tried."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo import TimeStep, make_env
from purejaxppo.wrappers import Wrapper


@struct.dataclass
class Scaled(Wrapper):
    """The same task, paid in other units."""

    factor: float = 1.0

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        state, now = self.env.step(key, state, action)
        return state, now.replace(reward=self.factor * now.reward)


@struct.dataclass
class Lottery:
    """A sure 1, or else a prize of 10,000 with chance 0.002, which is worth 20."""

    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, key: jax.Array) -> tuple[Any, TimeStep]:
        return (), TimeStep(obs=jnp.zeros(1))

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        reward = jnp.where(action, 1e4 * (jax.random.uniform(key) < 0.002), 1.0)
        return state, TimeStep(obs=jnp.zeros(1), reward=reward, terminated=True)


@struct.dataclass
class Arm:
    """A flat arm of twelve links is paid for holding its tip near a point. Actions are torques."""

    action_space = gymnasium.spaces.Box(-1, 1, (12,))
    max_episode_steps = 100

    def reset(self, key: jax.Array) -> tuple[Any, TimeStep]:
        pose, goal = jax.random.split(key)
        angles = jax.random.uniform(pose, (12,), minval=-0.3, maxval=0.3)
        goal = jax.random.uniform(goal, (2,), minval=-0.6, maxval=0.6)
        return self._seen((angles, jnp.zeros(12), goal), 0.0)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        angles, speeds, goal = state
        speeds = 0.8 * speeds + 0.2 * action
        state = jnp.clip(angles + 0.05 * speeds, -1, 1), speeds, goal
        return self._seen(state, 0.2 * jnp.square(action).mean())

    def _seen(self, state: Any, cost: Any) -> tuple[Any, TimeStep]:
        angles, speeds, goal = state
        headings = jnp.cumsum(angles)
        gap = goal - jnp.array([jnp.cos(headings).mean(), jnp.sin(headings).mean()])
        obs = jnp.concatenate([angles, speeds, goal, gap])
        return state, TimeStep(obs=obs, reward=jnp.exp(-4 * jnp.linalg.norm(gap)) - cost)


class Task(NamedTuple):
    make: Callable[[], Any]
    best: float  # the highest return on record, or the limit that the rules set. Arm has neither
    set_aside: bool = False


def named(name: str, **params: Any) -> Callable[[], Any]:
    return functools.partial(make_env, name, **params)


def scaled(name: str, factor: float) -> Callable[[], Any]:
    return functools.partial(Scaled, name, factor)


# Six kinds of three. One of each was set aside by lot, from among those with no known failure.
TASKS = {
    "Acrobot": Task(named("Acrobot-v1"), -68.5),
    "MountainCar": Task(named("MountainCar-v0"), -99.6),
    "CartPole × 0.001": Task(scaled("CartPole-v1", 1e-3), 0.5, set_aside=True),
    "Pendulum × 1,000": Task(scaled("Pendulum-v1", 1e3), -153_100),
    "MountainCarContinuous": Task(named("MountainCarContinuous-v0"), 93.0),
    "Swimmer": Task(named("Swimmer-misc"), 396.7, set_aside=True),
    "hopper": Task(named("hopper", backend="positional"), 1860),
    "Arm": Task(Arm, 0),
    "double pendulum": Task(
        named("inverted_double_pendulum", backend="spring"), 9360, set_aside=True
    ),
    "Breakout": Task(named("Breakout-MinAtar"), 85.8),
    "SpaceInvaders": Task(named("SpaceInvaders-MinAtar"), 166.9),
    "Freeway": Task(named("Freeway-MinAtar"), 60.1, set_aside=True),
    "DeepSea": Task(named("DeepSea-bsuite"), 0.99),
    "DoorKey": Task(named("navix/Navix-DoorKey-6x6-v0"), 1),
    "FrozenLake": Task(named("FrozenLake-misc"), 0.74, set_aside=True),
    "Reacher": Task(named("Reacher-misc"), 60.0),
    "Knapsack": Task(named("jumanji/Knapsack-v1"), 20.1),
    "Snake": Task(named("Snake-misc"), 5.83, set_aside=True),
}
STUDIED = [name for name, task in TASKS.items() if not task.set_aside]
_COSTLY = ("hopper", "SpaceInvaders", "DoorKey", "Knapsack")
FOR_INGREDIENTS = [name for name in STUDIED if name not in _COSTLY]
