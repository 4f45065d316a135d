"""What an extension's methods must take and return."""

import difflib
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from purejaxppo.config.validators import unknown_name
from purejaxppo.types import Array, Batch, PyTree

# What each method is given, and what it returns if that is a tuple.
METHODS = {
    "init": (("key", "rollout"), ("params", "state")),
    "on_start": (("state",), ("state", "changes")),
    "on_rollout": (("params", "state", "rollout"), ("state", "rollout", "metrics")),
    "on_batch": (("params", "state", "batch"), ("state", "batch", "metrics")),
    "loss": (("params", "state", "minibatch", "outputs", "key"), ("loss", "metrics")),
    "surrogate": (("ratio", "advantage"), ()),
    "choose_level": (("state", "level", "key"), ()),
    "on_update": (("state", "metrics"), ("state", "changes")),
    "on_evaluation": (("state",), ("state", "changes")),
}


def check_extension(name: Any, extension: Any) -> None:
    if not isinstance(name, str) or not name or {".", "/"} & set(name) or name == "env_params":
        raise ValueError(f"An extension's name must be text without . or /, not {name!r}.")
    if isinstance(extension, type):
        raise ValueError(f"An extension must be an instance: pass {extension.__name__}().")
    kind = type(extension).__name__
    for method in set(dir(extension)) - set(METHODS):
        # A misspelt one would never be called.
        is_near = difflib.get_close_matches(method, ("surrogate", "choose_level"), cutoff=0.9)
        if (method.startswith("on_") or (is_near and method[0] != "_")) and callable(
            getattr(extension, method)
        ):
            raise ValueError(f"{kind}: {unknown_name('method', method, METHODS)}")
    if not (methods := [method for method in METHODS if hasattr(extension, method)]):
        raise ValueError(f"The extension {kind} has none of the methods {', '.join(METHODS)}.")
    for method in methods:
        function, given = getattr(extension, method), METHODS[method][0]
        second = "env_params" if "changes" in METHODS[method][1] else "policy"
        offered = ("settings", *{"surrogate": ["state"], "choose_level": []}.get(method, [second]))
        try:
            inspect.signature(function).bind(
                *given, **asked_for(function, **dict.fromkeys(offered))
            )
        except TypeError:
            raise ValueError(
                f"{kind}.{method} must take (self, {', '.join(given)}), and may add "
                f"{' and '.join(offered)}."
            ) from None


def asked_for(function: Callable, **offered: Any) -> dict[str, Any]:
    return {k: x for k, x in offered.items() if k in inspect.signature(function).parameters}


def strongly_typed(x: Array) -> Array:
    """A Python number would otherwise change its type in the first update."""
    return x.astype(x.dtype) if x.weak_type else x


def shaped_like(what: str, before: PyTree, after: PyTree) -> PyTree:
    """`after`, which must have the structure and the shapes of `before`, in its types."""
    if (old := jax.tree.structure(before)) != (new := jax.tree.structure(after)):  # type: ignore[operator]
        raise ValueError(f"{what} of another structure: {new} in place of {old}.")

    def leaf(path: tuple, old: Array, new: Any) -> Array:
        new = jnp.asarray(new)
        floats = [jnp.issubdtype(x.dtype, jnp.floating) for x in (old, new)]
        if old.shape != new.shape or floats == [False, True]:
            raise ValueError(
                f"{what} that changed{jax.tree_util.keystr(path) and ' in '}"
                f"{jax.tree_util.keystr(path)}, from shape {old.shape} and {old.dtype} to shape "
                f"{new.shape} and {new.dtype}."
            )
        return new if new.dtype == old.dtype else new.astype(old.dtype)

    return jax.tree.map_with_path(leaf, before, after)


def checked_steps(source: str, name: str, before: Any, after: Any) -> Any:
    """New `extras` join those of the other extensions, also under "name/key", where none clash."""
    kind = type(before).__name__
    if type(after) is not type(before):
        raise ValueError(f"{source} must return the {kind} second, not {type(after).__name__}.")
    if not isinstance(before, Batch):
        return shaped_like(f"{source} returns a {kind}", before, after)
    added = {k: x for k, x in after.extras.items() if x is not before.extras.get(k)}
    # With a memory, minibatches are whole sequences, so one entry can stand for each.
    allowed = [before.mask.shape, *[(1, before.mask.shape[1])] * len(jax.tree.leaves(before.carry))]
    for key, tree in added.items():
        if any(jnp.shape(x)[:2] not in allowed for x in jax.tree.leaves(tree)):
            raise ValueError(f"{source}: extras[{key!r}] must start with axes {before.mask.shape}.")
    extras = before.extras | added | {f"{name}/{key}": x for key, x in added.items()}
    same = shaped_like(f"{source} returns a Batch", before, after.replace(extras=before.extras))
    return same.replace(extras=extras)
