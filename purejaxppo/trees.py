"""Operations on whole pytrees."""

import jax
import jax.numpy as jnp

from purejaxppo.types import Array, PyTree


def select(condition: Array, chosen: PyTree, other: PyTree) -> PyTree:
    """`jnp.where` on every leaf, with `condition` along the leading axes."""

    def where(x: Array, y: Array) -> Array:
        trailing = (1,) * (jnp.ndim(x) - jnp.ndim(condition))
        return jnp.where(jnp.reshape(condition, jnp.shape(condition) + trailing), x, y)

    return jax.tree.map(where, chosen, other)


def take(tree: PyTree, index: PyTree) -> PyTree:
    """`leaf[index]` for every leaf. The index must be in bounds."""
    return jax.tree.map(
        lambda x: x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False), tree
    )


def fold(tree: PyTree) -> PyTree:
    """[A, B, ...] to [A * B, ...]."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)


def unfold(tree: PyTree, first: int) -> PyTree:
    """[first * B, ...] to [first, B, ...]."""
    return jax.tree.map(lambda x: x.reshape(first, x.shape[0] // first, *x.shape[1:]), tree)


def add_axis(tree: PyTree) -> PyTree:
    """[...] to [1, ...]."""
    return jax.tree.map(lambda x: x[None], tree)


def zeros_like(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), tree)


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def size_of(tree: PyTree) -> int:
    """In bytes."""
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def all_finite(tree: PyTree) -> Array:
    floats = [x.ravel() for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.isfinite(jnp.concatenate(floats)).all() if floats else jnp.array(True)
