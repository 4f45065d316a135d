"""Numbers that are finite, but so far from all others that a simulator must have exploded."""

import jax.numpy as jnp

from purejaxppo import devices
from purejaxppo.types import Array

# So many times the typical size. A task may pay far more at its goal than an observation may grow.
OBSERVATION, REWARD = 1e7, 1e9
_COMMON = 0.01  # the share of all steps from which huge rewards are the task's own


def log_sizes(x: Array, mask: Array, axes: tuple[int, ...] | None = None) -> tuple[Array, Array]:
    """The sum of log max(|x|, 1) where `mask` holds, and its terms."""
    logs = jnp.where(mask, jnp.log(jnp.maximum(jnp.abs(x), 1)), 0.0)
    return logs.sum(axes), mask.sum(axes, dtype=jnp.float32)


def typical_size(logs: tuple[Array, Array]) -> Array:
    """The geometric mean, from `log_sizes`. A few huge samples hardly move it."""
    total, count = devices.total(logs)
    return jnp.exp(total / jnp.maximum(count, 1))


def explosion_limit(x: Array, kind: float) -> Array:
    """The size above which a number like those in `x` is an outlier."""
    return kind * typical_size(log_sizes(x, jnp.isfinite(x)))


def are_prizes(outliers: Array, steps: Array | int) -> Array:
    """Whether so many huge rewards, in so many steps, come too often to be a simulator's faults."""
    outliers, steps = devices.total((outliers, steps))
    return (outliers > 2) & (outliers >= _COMMON * steps)
