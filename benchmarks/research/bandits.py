"""RL² on a bandit whose good arm is hidden."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnasium.spaces import Discrete

from benchmarks.research import Found
from purejaxppo import Config, TimeStep, evaluate, make_train
from purejaxppo.config.formats import EARLIER_DEFAULTS
from purejaxppo.wrappers import LastAction, Trials

ARMS, EPISODES = 4, 10


class Bandit:
    """One arm pays 1. At best a trial wastes 1.5 pulls on finding it, and so earns 8.5."""

    action_space = Discrete(ARMS)

    def reset(self, key: jax.Array) -> tuple[Any, TimeStep]:
        return jax.random.randint(key, (), 0, ARMS), TimeStep(jnp.zeros(1))

    def step(self, key: jax.Array, good: jax.Array, action: jax.Array) -> tuple[Any, TimeStep]:
        return good, TimeStep(jnp.zeros(1), reward=action == good, terminated=True)


def scores(env: Any, keys: jax.Array, steps: int) -> dict[str, jax.Array]:
    train = make_train(Config(total_timesteps=steps, rnn="gru", **EARLIER_DEFAULTS), env=env)

    def one(key: jax.Array) -> dict[str, jax.Array]:
        result = evaluate(train(key).policy, env, jax.random.key(1000), num_episodes=4096)
        return {
            "first episode, of 0.25 at best": result.info["first_return"].mean(),
            "last episode, of 1": result.info["last_return"].mean(),
            "whole trial, of 8.5": result.returns.mean(),
        }

    return jax.jit(jax.vmap(one))(keys)


def trials(keys: jax.Array, steps: int = 300_000) -> Found:
    env = Trials(Bandit(), episodes=EPISODES)
    told, blind = (scores(x, keys, steps) for x in (LastAction(env), env))
    return {name: (told[name], blind[name]) for name in told}
