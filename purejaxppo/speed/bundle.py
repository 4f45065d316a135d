"""Many small arrays as a few.

XLA moves, selects and stores each array with a kernel of its own. For a few numbers that costs
more, to compile and to launch, than the work that made them. On a CPU, many kernels that are ready
at once also get handed to another thread, which takes longer than a small environment's step.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.types import Array, PyTree

_MOST_LEAVES = 8  # XLA's CPU back end does not fuse a longer concatenation
_MOST_NUMBERS = 4  # for each row; a larger leaf is worth its own kernel
_MOST_ROWS = 32  # in one step; interleaving longer columns is slower to compile than it saves


class Bundle(struct.PyTreeNode):
    """A pytree whose leaves share leading axes. Index or stack those axes, and then `open` it."""

    arrays: list[Array]
    tree: Any = struct.field(pytree_node=False)
    leaves: tuple[tuple[tuple[int, ...], Any], ...] = struct.field(pytree_node=False)
    groups: tuple[tuple[int, ...], ...] = struct.field(pytree_node=False)

    @classmethod
    def of(cls, tree: PyTree, leading: int) -> "Bundle":
        leaves, structure = jax.tree.flatten(tree)
        alike = defaultdict(list)
        for index, leaf in enumerate(leaves):
            kind = jnp.dtype(jnp.int32) if leaf.dtype == bool else leaf.dtype  # nothing is rounded
            wide = leading == 1 and len(leaf) > _MOST_ROWS
            small = math.prod(leaf.shape[leading:]) <= _MOST_NUMBERS and not wide
            alike[kind if small else index].append(index)
        groups = tuple(
            tuple(same[first : first + _MOST_LEAVES])
            for same in alike.values()
            for first in range(0, len(same), _MOST_LEAVES)
        )
        kinds = tuple((x.shape[leading:], x.dtype) for x in leaves)
        return cls([], structure, kinds, groups).holding(tree, leading)

    def holding(self, tree: PyTree, leading: int) -> "Bundle":
        """A bundle of another such tree, grouped as this one is, however long its leading axes."""
        leaves = self.tree.flatten_up_to(tree)

        def joined(parts: list[Array]) -> Array:
            if len(parts) == 1:
                return parts[0]
            return jnp.concatenate([x.reshape(*x.shape[:leading], -1) for x in parts], axis=-1)

        return self.replace(arrays=[joined([leaves[i] for i in group]) for group in self.groups])

    def open(self) -> PyTree:
        found = {}
        for group, array in zip(self.groups, self.arrays, strict=True):
            if len(group) == 1:
                found[group[0]] = array
                continue
            end = 0
            for index in group:
                shape, dtype = self.leaves[index]
                start, end = end, end + math.prod(shape)
                leaf = array[..., start:end].reshape(array.shape[:-1] + shape)
                found[index] = leaf if leaf.dtype == dtype else leaf.astype(dtype)
        return self.tree.unflatten([found[index] for index in range(len(found))])


def scan(
    step: Callable, carry: PyTree, xs: PyTree, leading: int = 0, unroll: int = 1
) -> tuple[Any, Any]:
    """`jax.lax.scan`, for outputs that share `leading` axes."""

    def bundled(carry: PyTree, x: PyTree) -> tuple[PyTree, Bundle]:
        carry, outputs = step(carry, x)
        return carry, Bundle.of(outputs, leading)

    carry, outputs = jax.lax.scan(bundled, carry, xs, unroll=unroll)
    return carry, outputs.open()
