"""Sums in the forms that XLA fuses: many arrays in one pass, and short axes column by column."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.speed import backend
from purejaxppo.types import Array, PyTree

# Adding more numbers than this one after another loses precision, so they are summed in blocks.
_LONGEST_PLAIN_SUM = 2**13
_BLOCKS = 256
_SHORT_AXIS = 8
_ONE_THREAD = (
    2**15
)  # numbers. XLA shares a longer sum among the cores, and so rounds by their count


@jax.custom_jvp
def local_sums(arrays: PyTree) -> PyTree:
    """The sum of each of some float32 arrays of one shape, in a single pass.

    On a CPU `jnp.sum` is three kernels for each array, and this is one for them all. A GPU
    fuses them by itself, and has too little shared memory for so wide a reduction.
    """
    leaves, tree = jax.tree.flatten(arrays)
    if not leaves:
        return arrays
    size = leaves[0].size
    rows = math.gcd(size, _BLOCKS) if size > _LONGEST_PLAIN_SUM else 1
    if size // rows > _LONGEST_PLAIN_SUM or not backend.is_cpu():
        return in_blocks(functools.partial(jax.tree.map, jnp.sum), arrays, leaves[0].ndim)

    def total(terms: Sequence[Array], axes: Sequence[int]) -> Sequence[Array]:
        zeros, add = [np.float32(0)] * len(terms), functools.partial(jax.tree.map, jax.lax.add)
        return jax.lax.reduce(list(terms), zeros, add, axes)

    terms: Sequence[Array] = leaves * 2 if len(leaves) == 1 else leaves  # XLA splits a lone sum
    if rows > 1:
        terms = total([x.reshape(rows, -1) for x in terms], [1])
    return jax.tree.unflatten(tree, total(terms, range(terms[0].ndim))[: len(leaves)])


local_sums.defjvp(
    lambda primals, tangents: (local_sums(*primals), jax.tree.map(jnp.sum, *tangents))
)


def in_blocks(total: Callable[[PyTree], PyTree], arrays: PyTree, axes: int) -> PyTree:
    """`total(arrays)`, which sums over their first `axes` axes, with the same bits on any CPU.

    There it takes a block of rows at a time, so what `total` derives from them is never held whole.
    """
    leaves = jax.tree.leaves(arrays)
    rows, size = math.prod(leaves[0].shape[:axes]), max(x.size for x in leaves)
    if size <= _ONE_THREAD or not backend.is_cpu():
        return total(arrays)
    block = (1,) * (axes - 1) + (largest_divisor(rows, _ONE_THREAD * rows // size),)
    blocks = jax.tree.map(lambda x: x.reshape(-1, *block, *x.shape[axes:]), arrays)

    def add(so_far: PyTree, block: PyTree) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, so_far, total(block)), None

    like = jax.eval_shape(total, jax.tree.map(lambda x: x[0], blocks))
    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, like), blocks)[0]


def largest_divisor(number: int, most: int) -> int:
    """Among those up to `most`, and at least 1."""
    return next(x for x in range(max(min(most, number), 1), 0, -1) if number % x == 0)


def _reduce_last(combine: Callable[[Array, Array], Array], reduce: Callable, x: Array) -> Array:
    """Over a short axis, column by column: XLA fuses that, and on a CPU not a reduction."""
    if x.shape[-1] > _SHORT_AXIS:
        return reduce(x, axis=-1)
    return functools.reduce(combine, jnp.unstack(x, axis=-1))


@jax.custom_jvp
def sum_last(x: Array) -> Array:
    """`x.sum(-1)`."""
    return _reduce_last(jnp.add, jnp.sum, x)


@jax.custom_jvp
def log_softmax(logits: Array) -> Array:
    """`jax.nn.log_softmax`."""
    shifted = logits - _reduce_last(jnp.maximum, jnp.max, logits)[..., None]
    return shifted - jnp.log(sum_last(jnp.exp(shifted)))[..., None]


# The backward pass runs these transposed, where a sum is a broadcast and a stack is a sum of
# columns. So they are written the other way round from the forward pass.
sum_last.defjvps(lambda tangent, *_: tangent.sum(-1))


@log_softmax.defjvp
def _log_softmax_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    log_probs, tangent = log_softmax(*primals), tangents[0]
    mean, size = (jnp.exp(log_probs) * tangent).sum(-1), tangent.shape[-1]
    spread = mean[..., None] if size > _SHORT_AXIS else jnp.stack([mean] * size, axis=-1)
    return log_probs, tangent - spread
