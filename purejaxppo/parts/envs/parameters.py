"""An environment's parameters: an adapter's, or the fields of a user's dataclass."""

import contextlib
import contextvars
import dataclasses
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.maths.trees import is_traced
from purejaxppo.parts.envs.adapter import Adapter
from purejaxppo.settings.rules import unknown_name

_saved = contextvars.ContextVar("saved", default=False)


def dataclass_parameters(record: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(record):
        return {}
    values = {}
    for field in dataclasses.fields(record):
        if field.init:
            value = getattr(record, field.name)
            # `gravity: float = 10` must be able to take 9.8.
            is_float = field.type in (float, "float") and type(value) is int
            values[field.name] = float(value) if is_float else value
    return values


def static_fields(record: Any) -> set[str]:
    fields = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    return {field.name for field in fields if not field.metadata.get("pytree_node", True)}


def parameters(env: Any) -> dict[str, Any]:
    return env.parameters if isinstance(env, Adapter) else dataclass_parameters(env)


def structural(env: Any) -> set[str]:
    return env.structural if isinstance(env, Adapter) else static_fields(env)


def numeric_parameters(env: Any) -> dict[str, Any]:
    """The parameters that are numbers or arrays, and not declared structural."""
    fixed = structural(env)
    return {k: v for k, v in parameters(env).items() if k not in fixed and _is_numeric(v)}


@contextlib.contextmanager
def as_saved() -> Iterator[None]:
    """A saved run may have set what does nothing. That is passed over here, and not refused."""
    token = _saved.set(True)
    try:
        yield
    finally:
        _saved.reset(token)


def check_name(env: Any, name: str) -> None:
    if isinstance(env, Adapter) and name in env.inert:
        raise ValueError(f"The environment parameter {name!r} does nothing: {env.inert[name]}.")
    known = {*parameters(env), *structural(env)}
    if name not in known:
        raise unknown_name("environment parameter", name, known)


def with_parameters(env: Any, changes: Mapping[str, Any]) -> Any:
    """A copy of `env` with checked changes."""
    known, numeric = parameters(env), numeric_parameters(env)
    if _saved.get() and isinstance(env, Adapter):
        changes = {name: value for name, value in changes.items() if name not in env.inert}
    for name in changes:
        check_name(env, name)
        if name not in known:
            raise ValueError(
                f"The environment parameter {name!r} is fixed when the environment is built: "
                "give the environment by name, or build it with that value."
            )
    checked = {
        name: conform(name, value, numeric[name]) if name in numeric else value
        for name, value in changes.items()
    }
    return replace(env, checked)


def replace(env: Any, changes: Mapping[str, Any]) -> Any:
    if not changes:
        return env
    if isinstance(env, Adapter):
        return env.replace(**changes)
    return dataclasses.replace(env, **changes)


def conform(name: str, value: Any, present: Any) -> Any:
    """`value` in the shape and type of the parameter's `present` value."""
    if not all(map(_is_numeric, jax.tree.leaves(value, is_leaf=lambda x: x is None))):
        raise ValueError(f"The environment parameter {name}={value!r} must be a number or array.")
    traced = is_traced(value)
    array = jnp.asarray(value) if traced else np.asarray(value)
    dtype = jnp.result_type(present)

    if array.shape != np.shape(present):
        raise ValueError(
            f"The environment parameter {name!r} has shape {np.shape(present)}, not {array.shape}."
        )
    if not traced and np.any(array != array):
        raise ValueError(f"The environment parameter {name}={value!r} must not be NaN.")
    narrows = jnp.issubdtype(array.dtype, jnp.floating) and not jnp.issubdtype(dtype, jnp.floating)
    if narrows and (traced or (np.floor(array) != array).any()):
        given = f"a traced {array.dtype}" if traced else repr(value)
        raise ValueError(f"The environment parameter {name!r} is of type {dtype}, not {given}.")
    if not traced and jnp.issubdtype(dtype, jnp.number):
        limit = (jnp.finfo if jnp.issubdtype(dtype, jnp.floating) else jnp.iinfo)(dtype)
        sizes = np.abs(array.astype(object))
        if np.any((sizes > float(limit.max)) & ((sizes != np.inf) | narrows)):
            raise ValueError(
                f"The environment parameter {name}={value!r} is not allowed: it is of type "
                f"{dtype}, whose limit is {limit.max}."
            )
    if isinstance(present, numbers.Real) and not traced:  # the environment may rely on its type
        return np.asarray(array, type(present)).item()
    return jnp.asarray(array, dtype)


def _is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return jnp.issubdtype(value.dtype, jnp.number) or value.dtype == bool
    return isinstance(value, numbers.Real)
