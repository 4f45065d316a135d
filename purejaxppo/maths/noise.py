"""Exploration noise that is correlated in time (Hollenstein et al., arXiv 2312.11091)."""

import jax.numpy as jnp

from purejaxppo.speed.recurrence import linear_scan
from purejaxppo.types import Array

# It keeps most sequences nearly independent, as fine control needs, and lets a few wander far.
_SKEW = 4


def correlated(noise: Array, most: Array | float) -> Array:
    """Standard normal `noise` [T, B, D], with each of its B sequences correlated in time.

        ε = cε′ + √(1 - c²) · noise        c = 1 - (1 - most)^(u⁴)

    ε′ is the last step's, and sequence b has u = (b + ½) / B. Every ε is standard normal.
    """
    rows = noise.shape[1]
    share = ((jnp.arange(rows, dtype=jnp.float32)[:, None] + 0.5) / rows) ** _SKEW
    is_first = jnp.arange(len(noise))[:, None, None] == 0
    kept = jnp.where(is_first, 0.0, jnp.broadcast_to(1 - (1 - most) ** share, noise.shape))
    added, never = jnp.sqrt(1 - jnp.square(kept)) * noise, jnp.zeros(noise.shape[:2], bool)
    return linear_scan(kept, added, jnp.zeros_like(noise[0]), never)
