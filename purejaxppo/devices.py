"""What one run's devices share. On a single device, each of these does nothing."""

import jax

from purejaxppo.speed.keys import derive
from purejaxppo.types import Array, PyTree

AXIS = "devices"  # of the `shard_map` over environment instances


def number() -> int:
    """How many devices share this run."""
    return jax.lax.axis_size(AXIS) if AXIS in jax.sharding.get_abstract_mesh().manual_axes else 1


def total(tree: PyTree) -> PyTree:
    """The sum over the devices."""
    return jax.lax.psum(tree, AXIS) if number() > 1 else tree


def mean(tree: PyTree) -> PyTree:
    """The mean over the devices."""
    return jax.lax.pmean(tree, AXIS) if number() > 1 else tree


def gathered(tree: PyTree, axis: int) -> PyTree:
    """All devices' parts, end to end along `axis`."""
    return jax.lax.all_gather(tree, AXIS, axis=axis, tiled=True) if number() > 1 else tree


def own_part(tree: PyTree, axis: int) -> PyTree:
    """The inverse of `gathered`."""

    def part(x: Array) -> Array:
        size = x.shape[axis] // number()
        return jax.lax.dynamic_slice_in_dim(x, size * jax.lax.axis_index(AXIS), size, axis)

    return jax.tree.map(part, tree) if number() > 1 else tree


def own_key(key: Array) -> Array:
    """From a key that all devices have, a different one for each."""
    return derive(key, jax.lax.axis_index(AXIS)) if number() > 1 else key


def shared(params: PyTree) -> PyTree:
    """The same values, but a gradient that passes through them is averaged over the devices.

    That is the whole batch's gradient, whether a loss is a mean over all samples or over a
    device's own. JAX can insert this itself, but then demands that every loop, users' too,
    declares which of its values differ between devices.
    """
    return _shared(params) if number() > 1 else params


@jax.custom_jvp
def _shared(params: PyTree) -> PyTree:
    return params


_shared.defjvp(lambda primals, tangents: (_shared(*primals), jax.lax.pmean(tangents[0], AXIS)))
