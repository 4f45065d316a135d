"""Nested observations as one flat dict. Nothing here imports JAX."""

from collections.abc import Mapping, Sequence
from typing import Any


def flat(tree: Any, like: Any = None, prefix: str = "") -> dict[str, Any]:
    """The parts of nested dicts and tuples, or of such spaces, under names such as "arm.0".

    With a space as `like`, that says what is nested, whatever the types in `tree` are.
    """
    like = tree if like is None else like
    parts = getattr(like, "spaces", like)
    if isinstance(parts, Mapping):
        keys: Any = parts
    elif isinstance(parts, tuple) and isinstance(like, Sequence):  # a `OneOf` has spaces too
        keys = range(len(parts))
    else:
        return {prefix.removesuffix("."): tree}
    tree = getattr(tree, "spaces", tree)
    each = (flat(tree[key], parts[key], f"{prefix}{key}.") for key in keys)
    return {name: x for found in each for name, x in found.items()}
