"""Users' own parts by their names and fields, so that a folder never mixes the work of two.

Nothing here is ever imported or rebuilt. A change inside a named function cannot be noticed.
"""

import dataclasses
import enum
import functools
import inspect
import json
import os
import sys
import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import gymnasium
import jax
import numpy as np

from purejaxppo.envs.adapter import Adapter
from purejaxppo.envs.gymnasium.source import is_gymnasium
from purejaxppo.envs.parameters import dataclass_parameters, parameters
from purejaxppo.envs.registry import as_env, name_of
from purejaxppo.envs.wrapper import layers
from purejaxppo.experiments.saving.arrays import flattened
from purejaxppo.networks.policy import Policy
from purejaxppo.train.build import Parts

ENVIRONMENT = "the environment"
_FUNCTIONS = ("optimizer", "extra_loss", "update_rule", "randomize")
_LONGEST = 200  # characters of a value, beyond which a checksum stands for it
_DEEPEST = 6


def recorded(objects: Mapping[str, Any], parts: Parts, left_out: Collection[str]) -> dict[str, Any]:
    """As a file can hold them. `objects` are environments, and `left_out` has names of a sweep."""
    found: dict[str, Any] = {}
    for name, env in objects.items():
        own: Any = _of_environment(env).items()
        found |= {f"{name}'s {k}": x for k, x in own if f"env_params.{k}" not in left_out}
    for role, module in dataclass_parameters(parts.get("agent")).items():
        found[f"the {role}"] = type(module).__name__
        own = _fields(module).items() if not _is_code(module) else [("maker", module)]
        found |= {f"the {role}'s {k}": x for k, x in own if k != "parent"}
    extensions = parts.get("extensions")
    for name, extension in extensions.items() if isinstance(extensions, Mapping) else ():
        found[f"the extension {name}"] = type(extension).__name__
        found |= {f"{name}.{k}": x for k, x in _fields(extension).items()}
    found |= {f"the {name}": part for name in _FUNCTIONS if (part := parts.get(name)) is not None}
    return {name: _brief(_described(x)) for name, x in found.items() if name not in left_out}


def of_run(parts: Parts, env_params: Collection[str], before: Any = None) -> dict[str, Any]:
    """A parameter that the config sets does not depend on the object.

    `before` is the name that the environment had. A subclass of that counts as a change of code.
    """
    env, left_out = parts.get("env"), [f"env_params.{name}" for name in env_params]
    if env is None:
        return recorded({}, parts, left_out)
    if is_gymnasium(env):  # a simulator that has failed may be made in another way
        return recorded({name_of(env): env}, parts, left_out)
    is_derived = before in (kind.__qualname__ for kind in type(env).__mro__)
    name = before if is_derived else name_of(as_env(env, {}))
    return {ENVIRONMENT: name} | recorded({name: env}, parts, left_out)


def as_settings(found: Mapping[str, Any]) -> dict[str, str]:
    """The parts' names, for labels."""
    names = {k.removeprefix("the "): x for k, x in found.items() if k.startswith("the ")}
    kept = (
        k for k, x in names.items() if "'s " not in k and k != "environment" and x != "NoneType"
    )
    return {name.removeprefix("extension "): str(names[name]) for name in kept}


def _of_environment(env: Any) -> dict[str, Any]:
    if env is None or isinstance(env, str):
        return {}
    if not is_gymnasium(env):
        each = layers(env := as_env(env, {}))
        if isinstance(inner := each[-1], Adapter):
            return inner.arguments | parameters(env)
        kinds = {"layers": list(map(type, each))} if each[1:] else {}
        return kinds | _fields(inner) | parameters(env)
    if not callable(env):  # a vector environment
        spec = getattr(env.unwrapped, "spec", None)
        return {"id": getattr(spec, "id", None), **getattr(spec, "kwargs", {})}
    arguments = {k: x.default for k, x in inspect.signature(env).parameters.items()}
    more = {"arguments": env.args} if isinstance(env, functools.partial) else {}
    return arguments | more | ({"code": env} if name_of(env) == "<lambda>" else {})


def _fields(thing: Any) -> dict[str, Any]:
    """A dataclass's, or else what its constructor took and kept. Other attributes may be caches."""
    if dataclasses.is_dataclass(thing):
        return dataclass_parameters(thing)
    makers = [vars(kind).get("__init__") for kind in type(thing).__mro__]
    taken = [k for x in makers if inspect.isfunction(x) for k in inspect.signature(x).parameters]
    held = getattr(thing, "__dict__", {})
    kept = ((k, held[x]) for k in taken for x in (k, f"_{k}") if x in held)
    # A list or a dict that it was given may be a log that it writes to.
    return {name: x for name, x in kept if not isinstance(x, list | dict | set) or _are_plain(x)}


def _are_plain(values: Any) -> bool:
    items = values.values() if isinstance(values, dict) else values
    return bool(items) and all(isinstance(x, int | float | str | list | tuple) for x in items)


def _described(value: Any, depth: int = 0) -> Any:
    def inner(x: Any) -> Any:
        return _described(x, depth + 1)

    if isinstance(value, enum.Enum | os.PathLike | np.dtype | bytes | range | gymnasium.Space):
        return str(value)
    if isinstance(value, str | int | float | None):
        return value if value == value else "nan"
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(flattened([value])["0"])
        array = array.astype(np.float32) if array.dtype.kind in "fV" else array
        if array.size <= 16 or array.dtype == object:
            return inner(array.tolist())
        return f"an array of shape {array.shape} with checksum {zlib.crc32(array.tobytes())}"
    if isinstance(value, Policy):
        return inner(flattened(value.params))
    if depth > _DEEPEST:
        return type(value).__name__
    if isinstance(value, Mapping):
        return {str(k): inner(value[k]) for k in sorted(value, key=str)}
    if isinstance(value, list | tuple | set | frozenset):
        return list(
            map(inner, value if isinstance(value, list | tuple) else sorted(value, key=str))
        )
    if isinstance(value, functools.partial):
        return _call(inner(value.func), inner(value.args), inner(value.keywords))
    if _is_code(value):
        return _call(_name(value), inner(list(_lambda_text(value))), inner(_closed_over(value)))
    return _call(type(value).__name__, [], inner(_fields(value)))


def _is_code(value: Any) -> bool:
    return callable(value) and hasattr(value, "__name__")


def _name(code: Any) -> str:
    """With its package, if that is installed. A user's own file may be `__main__`, or renamed."""
    package = str(getattr(code, "__module__", "")).partition(".")[0]
    is_installed = "-packages" in (getattr(sys.modules.get(package), "__file__", None) or "")
    return f"{package}.{code.__name__}" if is_installed else code.__name__


def _lambda_text(code: Any) -> Iterator[Any]:
    """All have one name, so what they mention must tell them apart."""
    if code.__name__ == "<lambda>":
        for name in code.__code__.co_names:
            held = code.__globals__.get(name)
            yield held if isinstance(held, int | float | str) or _is_code(held) else name
        yield from (x for x in code.__code__.co_consts if isinstance(x, int | float | str))


def _closed_over(code: Any) -> dict[str, Any]:
    """The values that a user's function was made with."""
    if not inspect.isfunction(code) or "." in _name(code):
        return {}
    cells = inspect.getclosurevars(code).nonlocals
    defaults = {k: x.default for k, x in inspect.signature(code).parameters.items()}
    given = {k: x for k, x in {**cells, **defaults}.items() if x is not inspect.Parameter.empty}
    fixed = int, float, str, tuple, np.ndarray, jax.Array
    return {
        k: x for k, x in given.items() if isinstance(x, fixed) or (_is_code(x) and x is not code)
    }


def _call(name: Any, arguments: list, keywords: dict) -> str:
    given = [*map(str, arguments), *(f"{k}={x}" for k, x in keywords.items())]
    return f"{name}({', '.join(given)})" if given else str(name)


def _brief(value: Any) -> Any:
    if isinstance(value, list | dict) and len(text := json.dumps(value)) > _LONGEST:
        return f"{str(value)[:40]}... with checksum {zlib.crc32(text.encode())}"
    return value
