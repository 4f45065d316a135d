"""Any value of a user's as plain data that tells it from others. Nothing can be rebuilt from it."""

import contextlib
import dataclasses
import dis
import enum
import functools
import inspect
import json
import os
import sys
import types
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import jax
import numpy as np

from purejaxppo.arrays import flattened
from purejaxppo.envs.parameters import dataclass_parameters
from purejaxppo.networks.policy import Policy

_NAMED_LIBRARIES = ("optax", "jax", "flax", "gymnasium")
_LONGEST = 200  # characters of a list or a dict, beyond which a checksum stands for it
_DEEPEST = 8
_AS_TEXT = enum.Enum, os.PathLike, np.dtype, bytes, range, gymnasium.Space


def fingerprint(name: str, value: Any, depth: int = 0) -> dict[str, Any]:
    """The value under `name`. What an object holds, or a function reads, is under "NAME's X"."""
    if isinstance(value, _AS_TEXT):
        return {name: str(value)}
    if isinstance(value, str | int | float | None):
        return {name: value if value == value else "nan"}
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(flattened([value])["0"])
        array = array.astype(np.float32) if array.dtype.kind in "fV" else array
        if array.size <= 16 or array.dtype == object:
            return fingerprint(name, array.tolist(), depth)
        return {
            name: f"an array of shape {array.shape} with checksum {zlib.crc32(array.tobytes())}"
        }
    if isinstance(value, Policy):
        return fingerprint(name, flattened(value.params), depth)
    if depth > _DEEPEST:
        return {}
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        return {name: _brief(_items(value, depth + 1))}
    return {name: _name(value)} | of_contents(name, value, depth)


def of_contents(name: str, value: Any, depth: int = 0) -> dict[str, Any]:
    """The same without the value's own name."""
    each = (fingerprint(f"{name}'s {k}", x, depth + 1) for k, x in contents(value).items())
    return {key: x for found in each for key, x in found.items()}


def contents(value: Any) -> dict[str, Any]:
    """An object's fields, or the values that a function was made with and reads."""
    if isinstance(value, functools.partial):
        return contents(value.func) | {"arguments": value.args} | value.keywords
    if inspect.ismethod(value):
        return contents(value.__self__)
    if isinstance(value, type):
        return _defaults(vars(value).get("__init__")) if _is_users(value) else {}
    if inspect.isfunction(function := inspect.unwrap(value) if _is_code(value) else None):
        return _of_function(function)
    if dataclasses.is_dataclass(value):
        # A library's own default function may be called otherwise in its next version.
        usual = {
            x.name
            for x in dataclasses.fields(value)
            if callable(x.default) and getattr(value, x.name, None) is x.default
        }
        fields = dataclass_parameters(value).items()
        return {k: "the default" if k in usual else x for k, x in fields if k != "parent"}
    is_plain = _is_users(type(value)) and not isinstance(value, types.ModuleType)
    return dict(getattr(value, "__dict__", {})) if is_plain else {}


def _items(values: Any, depth: int) -> Any:
    def one(value: Any) -> Any:
        found = fingerprint("", value, depth)
        return found[""] if len(found) == 1 else found

    if isinstance(values, Mapping):
        return {str(key): one(values[key]) for key in sorted(values, key=str)}
    return list(map(one, values if isinstance(values, list | tuple) else sorted(values, key=str)))


def _brief(items: Any) -> Any:
    if len(text := json.dumps(items)) <= _LONGEST:
        return items
    return f"{text[:40]}... with checksum {zlib.crc32(text.encode())}"


def _is_code(value: Any) -> bool:
    return callable(value) and hasattr(value, "__name__")


def _package(code: Any) -> str:
    return str(getattr(code, "__module__", "")).partition(".")[0]


def _is_users(code: Any) -> bool:
    """A library's insides change with its version, and say little."""
    if (package := _package(code)) in ("argparse", "types"):  # their namespaces hold settings
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package not in sys.stdlib_module_names and "-packages" not in file


def _name(value: Any) -> str:
    """With no module of the user's, which may be `__main__` one time and not the next."""
    if isinstance(value, functools.partial):
        return _name(value.func)
    code = value if _is_code(value) else type(value)
    if code.__name__ == "<lambda>" and _is_users(code):  # only what they say tells them apart
        return f"lambda: {' '.join(_words(inspect.unwrap(code).__code__))}"
    if _package(code) in _NAMED_LIBRARIES:  # and an inner function goes by the one that made it
        return f"{_package(code)}.{getattr(code, '__qualname__', code.__name__).partition('.<')[0]}"
    return code.__name__


def _words(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _words(constant)
        elif constant is not None:
            yield from map(str, constant if isinstance(constant, tuple) else [constant])
    for step in dis.get_instructions(code):
        if step.opname in ("BINARY_OP", "COMPARE_OP", "UNARY_NEGATIVE", "UNARY_INVERT"):
            yield step.argrepr or step.opname.lower()


def _defaults(function: Any) -> dict[str, Any]:
    taken = inspect.signature(function).parameters if inspect.isfunction(function) else {}
    return {k: x.default for k, x in taken.items() if x.default is not x.empty}


def _of_function(function: types.FunctionType) -> dict[str, Any]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            cells[name] = cell.cell_contents
    if not _is_users(function):
        return cells
    found = _defaults(function) | dict(_read(function.__code__, function.__globals__ | cells))
    return {k: x for k, x in found.items() if x is not function}


def _read(code: types.CodeType, known: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """What it reads from outside, with the attributes that it takes, such as `args.pay`."""
    path, value = "", None
    for step in dis.get_instructions(code):
        if (
            path
            and step.opname in ("LOAD_ATTR", "LOAD_METHOD")
            and step.argval in getattr(value, "__dict__", ())
        ):
            path, value = f"{path}.{step.argval}", vars(value)[step.argval]
            continue
        if path and not isinstance(value, types.ModuleType):
            yield path, value
        is_outside = step.opname == "LOAD_GLOBAL" or (
            step.opname == "LOAD_DEREF" and step.argval in code.co_freevars
        )
        path = step.argval if is_outside and step.argval in known else ""
        value = known.get(path)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _read(inner, known)
