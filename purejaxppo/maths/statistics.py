"""Means over the samples that count, and running moments."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo import devices
from purejaxppo.maths.outliers import log_sizes, typical_size
from purejaxppo.speed.sums import in_blocks, local_sums
from purejaxppo.trees import all_finite, select
from purejaxppo.types import Array, PyTree, Scalars

# A batch always gets at least this share. Far below it, float32 rounds its effect away.
_SMALLEST_SHARE = 1e-5
_REACH = 100  # how many times the usual size a sample may count as in the running moments
_FIXED = 1e30  # the count of moments that no longer move
_CONSTANT = 1e-13  # the relative variance that float32's rounding alone can give


def sums(arrays: PyTree) -> PyTree:
    """The sum of each of some float32 arrays of one shape, over all of a run's devices."""
    return devices.total(local_sums(arrays))


def count(mask: Array) -> Array:
    """Σ m, as a float."""
    return sums(mask.astype(jnp.float32))


def masked_mean(x: PyTree, mask: Array) -> PyTree:
    """Σ m·x / Σ m for each array of `x`, and 0 where no sample counts."""
    kept = jax.tree.map(lambda x: jnp.where(mask, x, 0).astype(jnp.float32), x)
    share = 1 / jnp.maximum(count(mask), 1)
    return jax.tree.map(lambda total: total * share, sums(kept))


def masked_moments(x: PyTree, mask: Array) -> tuple[PyTree, PyTree]:
    """The mean and the variance."""
    mean = masked_mean(x, mask)
    return mean, masked_mean(jax.tree.map(lambda x, m: jnp.square(x - m), x, mean), mask)


def standardize(x: Array, mask: Array) -> Array:
    """Mean 0 and deviation 1. A lone sample is left as it is: centring would erase it."""
    if x.size * devices.number() == 1:
        return x
    mean, variance = masked_moments(x, mask)
    return (x - mean) / (jnp.sqrt(variance) + 1e-8)


def explained_variance(value: Array, target: Array, mask: Array) -> Array:
    """1 - Var(target - value) / Var(target), and 0 where the target does not vary."""
    _, (total, unexplained) = masked_moments((target, target - value), mask)
    return jnp.where(total > 0, 1 - unexplained / jnp.where(total > 0, total, 1.0), 0.0)


class Totals(NamedTuple):
    """Metrics on their way to a mean over minibatches, in which each sample has equal weight."""

    samples: Array
    sums: Scalars

    @classmethod
    def of(cls, means: Scalars, mask: Array) -> "Totals":
        """From one minibatch's means over `mask`."""
        samples = count(mask)
        return cls(samples, {name: samples * x for name, x in means.items()})

    def means(self) -> Scalars:
        """Over all the samples, along the axes of any scan. Each is already that of all devices."""
        samples, sums = local_sums(self)
        return {name: total / jnp.maximum(samples, 1) for name, total in sums.items()}


class Moments(struct.PyTreeNode):
    """A running mean and variance."""

    mean: Array
    var: Array
    count: Array  # a float, so that it cannot overflow

    @classmethod
    def create(cls, shape: tuple[int, ...] = ()) -> "Moments":
        """Mean 0 and variance 1, with no weight."""
        return cls(jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32), jnp.float32(0))

    def update(
        self, x: Array, mask: Array, decay: float = 1.0, as_floats: Callable = lambda x: x
    ) -> "Moments":
        """Take in the samples of `as_floats(x)` [..., *shape]. `mask` spans the leading axes.

        With a `decay` under 1 these are moving averages. The count decays too, which debiases them.
        """
        like = jax.eval_shape(as_floats, x)
        axes = tuple(range(like.ndim - self.mean.ndim))
        repeats = like.size // (mask.size * self.mean.size)
        added = devices.total(mask.sum(dtype=jnp.float32)) * repeats
        spread = mask.reshape(mask.shape + (1,) * (like.ndim - mask.ndim))

        def total(terms: Callable[[Array, Array], PyTree]) -> PyTree:
            return in_blocks(lambda own: terms(as_floats(own[0]), own[1]), (x, spread), mask.ndim)

        # One absurd sample would stay in the variance for good. Real ones widen this limit fast.
        limit: Any = jnp.inf
        if x.dtype.itemsize > 1:
            typical = typical_size(total(lambda x, mask: log_sizes(x, mask & (x != 0), axes)))
            limit = _REACH * jnp.maximum(jnp.sqrt(self.var + jnp.square(self.mean)), typical)

        def averages(terms: Callable[[Array], list[Array]]) -> list[Array]:
            def kept(x: Array, mask: Array) -> list[Array]:
                return [jnp.where(mask, y, 0).sum(axes) for y in terms(x.clip(-limit, limit))]

            return [x / jnp.maximum(added, 1) for x in devices.total(total(kept))]

        (mean,) = averages(lambda x: [x])
        if x.dtype == bool:
            var = mean * (1 - mean)
        else:  # without the slip, rounding would give a constant a variance
            slip, square = averages(lambda x: [x - mean, jnp.square(x - mean)])
            mean, var = mean + slip, jnp.maximum(square - jnp.square(slip), 0)
        seen = decay * self.count + added
        share = jnp.maximum(added / jnp.maximum(seen, 1), _SMALLEST_SHARE)
        shift = mean - self.mean
        merged = Moments(
            mean=self.mean + share * shift,
            var=(1 - share) * self.var + share * var + share * (1 - share) * jnp.square(shift),
            count=seen,
        )
        # A finite sample can still overflow when squared, and the moments would never recover.
        return select((added > 0) & all_finite(merged) & (self.count < _FIXED), merged, self)

    def kept(self) -> "Moments":
        """For weights that act by these. Empty ones would be replaced whole, so they are fixed."""
        return self.replace(count=jnp.where(self.count > 0, self.count, _FIXED))

    def standardize(self, x: Array) -> Array:
        """(x - mean) / deviation. For what never varied, the divisor is its size, and at least 1.

        Otherwise the slightest change in such an input would be many deviations.
        """
        size = jnp.maximum(jnp.square(self.mean), 1.0)
        constant = self.var <= _CONSTANT * size
        return (x - self.mean) / jnp.sqrt(jnp.where(constant, size, self.var + 1e-8))

    @property
    def scale(self) -> Array:
        """A safe divisor: the deviation; for a constant, its size; for a constant 0, then 1."""
        constant = self.var <= 1e-8 * jnp.square(self.mean)
        square = jnp.where(constant, jnp.square(self.mean), self.var)
        return jnp.sqrt(jnp.where(square > 0, square, 1.0))
