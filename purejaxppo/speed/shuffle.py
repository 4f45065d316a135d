"""Random permutations without a sort, which is what makes `jax.random.permutation` slow."""

import math

import jax
import jax.numpy as jnp

from purejaxppo.speed import backend
from purejaxppo.speed.keys import mix, split
from purejaxppo.types import Array

_ROUNDS = 6
# A Feistel network mixes a tiny range poorly, and sorting one costs nothing.
_SORT_UP_TO = 128


def permutations(key: Array, count: int, size: int) -> Array:
    """`count` independent permutations of range(size), as [count, size].

    An index is a cell of a nearly square grid. Each round of a Feistel network shifts one
    coordinate by a keyed hash of the other, which can be undone, so the whole is a bijection on
    the grid. An index that lands on a cell past `size` goes through again until it is inside
    ("cycle walking"), which leaves a bijection on range(size).
    """
    if size <= _SORT_UP_TO:
        return jnp.argsort(jax.random.bits(key, (count, size), jnp.uint32)).astype(jnp.int32)

    rows = 1 << (math.isqrt(size).bit_length() - 1)
    columns = -(-size // rows)
    round_keys = jax.random.key_data(split(key, (_ROUNDS // 2, 2, count, 1)))[..., 1]

    def two_rounds(index: Array, keys: Array) -> tuple[Array, None]:
        row, column = index % rows, index // rows
        row = (row + _hash(column ^ keys[0])) % rows
        column = (column + _hash(row ^ keys[1])) % columns
        return column * rows + row, None

    def scramble(index: Array) -> Array:
        return jax.lax.scan(two_rounds, index, round_keys, unroll=backend.unroll(_ROUNDS))[0]

    index = scramble(jnp.broadcast_to(jnp.arange(size, dtype=jnp.uint32), (count, size)))
    if rows * columns > size:
        index = jax.lax.while_loop(
            lambda index: (index >= size).any(),
            lambda index: jnp.where(index >= size, scramble(index), index),
            index,
        )
    return index.astype(jnp.int32)


def _hash(x: Array) -> Array:
    """24 bits, so that adding a coordinate cannot wrap."""
    return mix(x) >> 8
