"""Means over the samples that count, and running moments."""

import jax.numpy as jnp
from flax import struct

from purejaxppo.maths.trees import all_finite, select
from purejaxppo.types import Array

# A batch always gets at least this share. Far below it, float32 rounds its effect away.
_SMALLEST_SHARE = 1e-5


def masked_mean(x: Array, mask: Array) -> Array:
    """Σ m·x / Σ m, and 0 where no sample counts."""
    return jnp.where(mask, x, 0).sum(dtype=jnp.float32) / jnp.maximum(mask.sum(), 1)


def masked_variance(x: Array, mask: Array) -> Array:
    return masked_mean(jnp.square(x - masked_mean(x, mask)), mask)


def standardize(x: Array, mask: Array) -> Array:
    """Mean 0 and deviation 1. A lone sample is left as it is: centring would erase it."""
    if x.size == 1:
        return x
    return (x - masked_mean(x, mask)) / (jnp.sqrt(masked_variance(x, mask)) + 1e-8)


def explained_variance(value: Array, target: Array, mask: Array) -> Array:
    """1 - Var(target - value) / Var(target), and 0 where the target does not vary."""
    total = masked_variance(target, mask)
    unexplained = masked_variance(target - value, mask) / jnp.where(total > 0, total, 1.0)
    return jnp.where(total > 0, 1 - unexplained, 0.0)


class Moments(struct.PyTreeNode):
    """A running mean and variance."""

    mean: Array
    var: Array
    count: Array  # a float, so that it cannot overflow

    @classmethod
    def create(cls, shape: tuple[int, ...] = ()) -> "Moments":
        return cls(jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32), jnp.float32(0))

    def update(self, x: Array, mask: Array, decay: float = 1.0) -> "Moments":
        """Take in the samples of `x` [..., *shape] that count. `mask` spans its leading axes.

        With a `decay` under 1 these are moving averages. The count decays too, which debiases them.
        """
        axes = tuple(range(x.ndim - self.mean.ndim))
        mask = mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
        repeats = x.size // (mask.size * self.mean.size)
        added = mask.sum(dtype=jnp.float32) * repeats
        mean = jnp.where(mask, x, 0).sum(axes) / jnp.maximum(added, 1)
        var = jnp.where(mask, jnp.square(x - mean), 0).sum(axes) / jnp.maximum(added, 1)

        count = decay * self.count + added
        share = jnp.maximum(added / jnp.maximum(count, 1), _SMALLEST_SHARE)
        shift = mean - self.mean
        merged = Moments(
            mean=self.mean + share * shift,
            var=(1 - share) * self.var + share * var + share * (1 - share) * jnp.square(shift),
            count=count,
        )
        # A finite sample can still overflow when squared, and the moments would never recover.
        return select((added > 0) & all_finite(merged), merged, self)

    def standardize(self, x: Array) -> Array:
        return (x - self.mean) / jnp.sqrt(self.var + 1e-8)

    @property
    def scale(self) -> Array:
        """A safe divisor: the deviation; for a constant, its size; for a constant 0, then 1."""
        constant = self.var <= 1e-8 * jnp.square(self.mean)
        square = jnp.where(constant, jnp.square(self.mean), self.var)
        return jnp.sqrt(jnp.where(square > 0, square, 1.0))
