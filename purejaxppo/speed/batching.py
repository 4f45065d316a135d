"""A `vmap` over keys that traces the training loop once."""

import jax

from purejaxppo.types import Array, PyTree


def apart_for_each_key(key: Array, tree: PyTree) -> PyTree:
    """The same values, but a `vmap` sees at once that they will differ wherever `key` does.

    Otherwise it finds that out by tracing the whole loop again and again.
    """
    either = key[0] > 0
    return jax.tree.map(lambda x: jax.lax.select(either, x, x), tree)
