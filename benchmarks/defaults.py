"""What the defaults learn on gymnax's small tasks, beside chance and the best possible."""

from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.presets import EPISODES
from purejaxppo import Config, evaluate, make_train

SEEDS = range(3)
# The best possible mean return, where the task's rules give it, or else a bound on it.
BEST = {
    "Acrobot-v1": "",
    "CartPole-v1": "500",
    "MountainCar-v0": "",
    "MountainCarContinuous-v0": "under 100",
    "Pendulum-v1": "",
    "Catch-bsuite": "1",
    "DeepSea-bsuite": "0.99",
    "DiscountingChain-bsuite": "1.1",
    "MemoryChain-bsuite": "1",
    "SimpleBandit-bsuite": "0.5",  # the arms are shuffled anew for each episode
    "UmbrellaChain-bsuite": "1",
    "BernoulliBandit-misc": "under 90",
    "FourRooms-misc": "1",
    "FrozenLake-misc": "0.74",
    "GaussianBandit-misc": "under 8.3",
    "MetaMaze-misc": "",
    "PointRobot-misc": "",
    "Pong-misc": "1,000",
    "Reacher-misc": "under 100",
    "Snake-misc": "",
    "Swimmer-misc": "under 500",
}


def sampled(cfg: Config) -> dict[str, Any]:
    """Each seed's mean return with sampled actions, and that of uniformly random actions."""
    name, train = str(cfg.env), jax.jit(make_train(cfg))
    score = jax.jit(
        lambda policy, key: evaluate(
            policy, name, key, num_episodes=EPISODES, deterministic=False
        ).returns.mean()
    )
    policies = [train(jax.random.key(seed)).policy for seed in SEEDS]
    scores = [float(score(x, jax.random.key(2000 + i))) for i, x in enumerate(policies)]
    return {"scores": scores, "random": float(_by_chance(name))}


def _by_chance(name: str) -> jax.Array:
    """Played in gymnax itself, so it owes nothing to our adapter."""
    import gymnax

    env, params = gymnax.make(name)

    def episode(key: jax.Array) -> jax.Array:
        def step(carry: tuple) -> tuple:
            key, state, total, _ = carry
            key, acting, stepping = jax.random.split(key, 3)
            action = env.action_space(params).sample(acting)
            _, state, reward, terminated, truncated, _ = env.step(stepping, state, action, params)
            return key, state, total + reward.sum(), (terminated | truncated).any()

        key, first = jax.random.split(key)
        start = key, env.reset(first, params)[1], jnp.float32(0), jnp.bool(False)
        return jax.lax.while_loop(lambda carry: ~carry[3], step, start)[2]

    return jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), 4 * EPISODES)).mean()
