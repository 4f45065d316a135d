"""Evolution strategies over `vmap(train)`, which discover an objective (Lu et al., 2210.05639)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax.flatten_util import ravel_pytree

from benchmarks.research import Found
from purejaxppo import Config, make_train
from purejaxppo.config.formats import EARLIER_DEFAULTS

# So many epochs at such a rate need an objective that holds the policy back.
SIZES = {"num_envs": 8, "num_steps": 64, "num_minibatches": 4, "hidden": (16,)}
CFG = Config(**EARLIER_DEFAULTS).replace(
    env="CartPole-v1", total_timesteps=8192, update_epochs=8, lr=0.03, **SIZES
)
START = {"hidden": jnp.zeros((4, 8)), "output": jnp.ones(8)}


@struct.dataclass
class Learned:
    """ρA, less a penalty that is 0 at ρ = 1. The start has none: it is plain policy gradient."""

    weights: Any

    def surrogate(self, ratio: jax.Array, advantage: jax.Array) -> jax.Array:
        moved = jnp.stack([ratio - 1, jnp.log(ratio)], -1)
        inputs = jnp.concatenate([moved * advantage[..., None], moved**2], -1)
        penalty = jnp.tanh(inputs @ self.weights["hidden"]) @ self.weights["output"]
        return ratio * advantage - jax.nn.relu(penalty)


def mean_return(metrics: Any) -> jax.Array:
    """Of each step's episode, over all of training. CartPole pays 1 a step."""
    return jnp.nan_to_num(jnp.nanmean(metrics.episode_return))


def evolution(cfg: Config = CFG, pairs: int = 16, std: float = 0.2) -> tuple[Callable, Callable]:
    """One generation as a compiled function, and the fitness of weights on a seed."""
    train = make_train(cfg, extensions={"objective": Learned(START)})
    first, unravel = ravel_pytree(START)
    adam = optax.adam(0.05)

    def fitness(weights: jax.Array, key: jax.Array) -> jax.Array:
        return mean_return(train(key, **{"objective.weights": unravel(weights)}).metrics)

    @jax.jit
    def generation(weights: jax.Array, state: Any, key: jax.Array) -> tuple:
        noise_key, *keys = jax.random.split(key, 1 + pairs)
        noise = jax.random.normal(noise_key, (pairs, len(weights)))
        # A pair trains on one seed, so that only its noise tells the two apart.
        tried = weights + std * jnp.concatenate([noise, -noise])
        scores = jax.vmap(fitness)(tried, jnp.stack(keys * 2)).reshape(2, pairs)
        change, state = adam.update(-jnp.sign(scores[0] - scores[1]) @ noise, state)
        return weights + change, state

    def evolved(key: jax.Array, generations: int) -> jax.Array:
        weights, state = first, adam.init(first)
        for own in jax.random.split(key, generations):
            weights, state = generation(weights, state, own)
        assert generation._cache_size() == 1
        return weights

    return evolved, jax.jit(jax.vmap(fitness, (None, 0)))


def objectives(keys: jax.Array, generations: int = 20) -> Found:
    evolved, fitness = evolution()
    fresh = jax.random.split(jax.random.key(1000), 256)
    found = np.array([fitness(evolved(key, generations), fresh).mean() for key in keys])
    ppo = jax.jit(jax.vmap(lambda key: mean_return(make_train(CFG)(key).metrics)))(fresh)
    others = {"its start": fitness(ravel_pytree(START)[0], fresh), "PPO": ppo}
    return {
        f"mean return on 256 fresh seeds, beside {name}": (found, np.array([x.mean()]))
        for name, x in others.items()
    }
