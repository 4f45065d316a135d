"""Numbers that are finite, but so far from all others that a simulator must have exploded."""

import jax.numpy as jnp

from purejaxppo import devices
from purejaxppo.types import Array

# Tasks do pay a million times more at their goal than on the way, and those steps must count.
_EXPLODED = 1e7


def typical_size(x: Array, mask: Array, axes: tuple[int, ...] | None = None) -> Array:
    """The geometric mean of max(|x|, 1) where `mask` holds. A few huge samples hardly move it."""
    logs = jnp.where(mask, jnp.log(jnp.maximum(jnp.abs(x), 1)), 0.0)
    total, count = devices.total((logs.sum(axes), mask.sum(axes, dtype=jnp.float32)))
    return jnp.exp(total / jnp.maximum(count, 1))


def explosion_limit(x: Array) -> Array:
    """The size above which a number of the same kind as those in `x` is taken for a fault."""
    return _EXPLODED * typical_size(x, jnp.isfinite(x))
