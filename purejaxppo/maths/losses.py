"""PPO's losses (arXiv 1707.06347), for each sample."""

import jax.numpy as jnp

from purejaxppo.types import Array


def policy_loss(ratio: Array, advantage: Array, clip: Array | float | None) -> Array:
    """-min(ρA, clip(ρ, 1 - ε, 1 + ε)A), or -ρA without a clip."""
    if clip is None:
        return -ratio * advantage
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def value_loss(value: Array, old_value: Array, target: Array, clip: Array | float | None) -> Array:
    """½(V - R)². With a clip, the larger of that and the error of a V held near the old one."""
    error = jnp.square(value - target)
    if clip is not None:
        held = old_value + jnp.clip(value - old_value, -clip, clip)
        error = jnp.maximum(error, jnp.square(held - target))
    return 0.5 * error
