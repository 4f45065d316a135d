"""An environment's parameters: an adapter's, or the fields of a user's dataclass."""

import contextlib
import contextvars
import dataclasses
import inspect
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.config.spelling import like_default
from purejaxppo.config.validators import unknown_name
from purejaxppo.envs.adapter import Adapter, Layer, Physical
from purejaxppo.trees import is_traced

_saved = contextvars.ContextVar("saved", default=False)


def dataclass_parameters(record: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(record):
        return {}
    values = {}
    for field in dataclasses.fields(record):
        if field.init and field.metadata.get("parameter", True):
            value = getattr(record, field.name)
            # `gravity: float = 10` must be able to take 9.8.
            is_float = field.type in (float, "float") and type(value) is int
            values[field.name] = float(value) if is_float else value
    return values


def static_fields(record: Any) -> set[str]:
    fields = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    return {
        field.name
        for field in fields
        if not field.metadata.get("pytree_node", True) and field.metadata.get("parameter", True)
    }


def parameters(env: Any) -> dict[str, Any]:
    """All that `replace` can change, by name."""
    if isinstance(env, Layer):
        own = {k: v for k, v in dataclass_parameters(env).items() if k != "env"}
        return parameters(env.env) | {prefix_of(env) + name: v for name, v in own.items()}
    return env.parameters if isinstance(env, Adapter) else dataclass_parameters(env)


def model_fields(env: Any) -> dict[str, Any]:
    """What `replace` can change too, but that is left out everywhere until someone names it."""
    if isinstance(env, Layer):
        return model_fields(env.env)
    return env.model_fields if isinstance(env, Physical) else {}


def prefix_of(wrapper: Layer) -> str:
    """Of its own parameters' names."""
    return f"{type(wrapper).__name__.lower()}."


def structural(env: Any) -> set[str]:
    """The parameters that are declared untraceable."""
    if isinstance(env, Layer):
        return structural(env.env) | {prefix_of(env) + name for name in static_fields(env)}
    return env.structural if isinstance(env, Adapter) else static_fields(env)


def numeric_parameters(env: Any) -> dict[str, Any]:
    """The parameters that are numbers or arrays, and not declared structural."""
    fixed = structural(env)
    return {k: v for k, v in parameters(env).items() if k not in fixed and _is_numeric(v)}


def tree_parameters(part: Any) -> dict[str, Any]:
    """The others that are pytrees of numbers and arrays, such as a network's weights."""
    left_out = {*structural(part), *numeric_parameters(part)}
    each = {k: x for k, x in parameters(part).items() if k not in left_out and jax.tree.leaves(x)}
    return {k: x for k, x in each.items() if all(map(_is_numeric, jax.tree.leaves(x)))}


def inert(env: Any) -> dict[str, str]:
    """The parameters that would do nothing, each with the reason."""
    if isinstance(env, Layer):
        return inert(env.env)
    return env.inert if isinstance(env, Adapter | Physical) else {}


@contextlib.contextmanager
def as_saved() -> Iterator[None]:
    """A saved run may have set what does nothing. That is passed over here, and not refused."""
    token = _saved.set(True)
    try:
        yield
    finally:
        _saved.reset(token)


def is_saved() -> bool:
    return _saved.get()


def check_name(env: Any, name: str, kind: str = "environment parameter") -> None:
    if name in inert(env):
        raise ValueError(f"The environment parameter {name!r} does nothing: {inert(env)[name]}.")
    known = {*parameters(env), *structural(env)}
    if name not in known and name not in (known := known | set(model_fields(env))):
        is_number = isinstance(inspect.getattr_static(env, name, None), numbers.Real)
        hint = " It is an attribute, and only the fields of a dataclass are parameters." * is_number
        raise ValueError(f"{unknown_name(kind, name, known)}{hint}")


def with_parameters(
    env: Any, changes: Mapping[str, Any], kind: str = "environment parameter"
) -> Any:
    """A copy of `env` with checked changes."""
    further = model_fields(env) if changes.keys() - parameters(env).keys() else {}
    known, numeric = further | parameters(env), further | numeric_parameters(env)
    if _saved.get():
        changes = {name: value for name, value in changes.items() if name not in inert(env)}
    for name in changes:
        check_name(env, name, kind)
        if name not in known:
            raise ValueError(
                f"The environment parameter {name!r} is fixed when the environment is built: "
                "give the environment by name, or build it with that value."
            )
    meant = {k: like_default(k, x, known[k]) for k, x in changes.items()}
    checked = {
        name: conform(name, value, numeric[name], kind) if name in numeric else value
        for name, value in meant.items()
    }
    return replace(env, checked)


def replace(env: Any, changes: Mapping[str, Any]) -> Any:
    if not changes:
        return env
    if isinstance(env, Adapter):
        return env.replace(**changes)
    if isinstance(env, Layer):
        prefix = prefix_of(env)
        own = {k.removeprefix(prefix): v for k, v in changes.items() if k.startswith(prefix)}
        rest = {k: v for k, v in changes.items() if not k.startswith(prefix)}
        return changed(env, env=replace(env.env, rest), **own)
    return (
        env.with_changes(changes)
        if isinstance(env, Physical)
        else dataclasses.replace(env, **changes)
    )


def changed(original: Any, **attributes: Any) -> Any:
    """A copy. `copy.copy` never returns for a wrapper that passes on unknown attributes."""
    result = object.__new__(type(original))
    vars(result).update(vars(original), **attributes)
    return result


def conform(name: str, value: Any, present: Any, kind: str = "environment parameter") -> Any:
    """`value` in the shape and type of the parameter's `present` value. A scalar fills it."""
    if not all(map(_is_numeric, jax.tree.leaves(value, is_leaf=lambda x: x is None))):
        raise ValueError(f"The {kind} {name}={value!r} must be a number or array.")
    traced = is_traced(value)
    array = jnp.asarray(value) if traced else np.asarray(value)
    dtype = jnp.result_type(present)

    if array.shape not in ((), np.shape(present)):
        raise ValueError(f"The {kind} {name!r} has shape {np.shape(present)}, not {array.shape}.")
    if not traced and np.any(array != array):
        raise ValueError(f"The {kind} {name}={value!r} must not be NaN.")
    narrows = jnp.issubdtype(array.dtype, jnp.floating) and not jnp.issubdtype(dtype, jnp.floating)
    if narrows and (traced or (np.floor(array) != array).any()):
        given = f"a traced {array.dtype}" if traced else repr(value)
        raise ValueError(f"The {kind} {name!r} is of type {dtype}, not {given}.")
    if not traced and jnp.issubdtype(dtype, jnp.number):
        limit = (jnp.finfo if jnp.issubdtype(dtype, jnp.floating) else jnp.iinfo)(dtype)
        sizes = np.abs(array.astype(object))
        if np.any((sizes > float(limit.max)) & ((sizes != np.inf) | narrows)):
            raise ValueError(
                f"The {kind} {name}={value!r} is not allowed: it is of type "
                f"{dtype}, whose limit is {limit.max}."
            )
    if isinstance(present, numbers.Real) and not traced:  # the environment may rely on its type
        return np.asarray(array, type(present)).item()
    return jnp.asarray((jnp if traced else np).broadcast_to(array, np.shape(present)), dtype)


def conform_tree(name: str, value: Any, present: Any) -> Any:
    """The same for each array of a setting that is a pytree."""
    if (found := jax.tree.structure(value)) != (wanted := jax.tree.structure(present)):  # type: ignore[operator]
        raise ValueError(f"The setting {name!r} has the structure {wanted}, not {found}.")

    def leaf(path: tuple, x: Any, like: Any) -> Any:
        checked = conform(name + jax.tree_util.keystr(path), x, like, "setting")
        return jnp.asarray(checked, jnp.result_type(like))

    return jax.tree.map_with_path(leaf, value, present)


def _is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return jnp.issubdtype(value.dtype, jnp.number) or value.dtype == bool
    return isinstance(value, numbers.Real)
