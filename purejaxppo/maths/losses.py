"""PPO's losses (arXiv 1707.06347), for each sample."""

import jax.numpy as jnp

from purejaxppo.types import Array


def policy_loss(ratio: Array, advantage: Array, clip: Array | float | None) -> Array:
    """-min(ρA, clip(ρ, 1 - ε, 1 + ε)A), or -ρA without a clip."""
    if clip is None:
        return -ratio * advantage
    plain, clipped = ratio * advantage, _clip(ratio, 1 - clip, 1 + clip) * advantage
    return -jnp.where(clipped < plain, clipped, plain)


def value_loss(value: Array, old_value: Array, target: Array, clip: Array | float | None) -> Array:
    """½(V - R)². With a clip, the larger of that and the error of a V held near the old one."""
    error = value - target
    if clip is not None:
        held = _clip(value, old_value - clip, old_value + clip) - target
        error = jnp.where(jnp.abs(held) > jnp.abs(error), held, error)
    return 0.5 * jnp.square(error)


def _clip(x: Array, low: Array | float, high: Array | float) -> Array:
    # The gradients of jnp.clip and jnp.minimum share out ties, which costs kernels of their own.
    return jnp.where(x < low, low, jnp.where(x > high, high, x))
