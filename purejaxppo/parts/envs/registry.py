"""From a name or any suite's object to an environment in our protocol."""

from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

import jax

from purejaxppo.parts.envs.adapter import Adapter
from purejaxppo.parts.envs.parameters import with_parameters
from purejaxppo.settings.rules import unknown_name

_SUITES = ("gymnax", "brax")  # the order in which a bare name is looked up


def _suite(name: str) -> ModuleType:
    # Each takes seconds to import, and gymnax starts JAX's backend.
    return import_module(f"{__package__}.{name}")


def full_name(name: str) -> str:
    """`suite/name`, for a name with or without its prefix."""
    if ":" in name:
        raise ValueError(
            f"The environment {name!r} is Python code, and a file's word is never enough to import "
            f"that. Type --env {name} on the command line, or pass the object as env=."
        )
    prefix, _, bare = name.rpartition("/")
    if prefix and prefix not in _SUITES:
        raise unknown_name("environment suite", prefix, _SUITES)
    known: list[str] = []
    for suite in [prefix] if prefix else _SUITES:
        known += _suite(suite).names()
        if bare in known:
            return f"{suite}/{bare}"
    raise unknown_name("environment", bare, known)


def names() -> dict[str, list[str]]:
    """Each suite's environments."""
    return {suite: _suite(suite).names() for suite in _SUITES}


def make_env(name: str, /, **env_params: Any) -> Any:
    """One instance of a suite's environment. It never resets itself."""
    # Inside a user's jit, a suite's constructor must still get real numbers.
    with jax.ensure_compile_time_eval():
        suite, bare = full_name(name).split("/")
        return _suite(suite).make(bare, env_params)


def as_env(env: Any, env_params: Mapping[str, Any]) -> Any:
    if isinstance(env, str):
        return make_env(env, **env_params)
    return with_parameters(_adapted(env), env_params)


def name_of(env: Any) -> str:
    return env.name if isinstance(env, Adapter) else type(env).__qualname__


def _adapted(env: Any) -> Any:
    if isinstance(env, type):
        raise ValueError(f"env must be an instance, not a class: pass {env.__name__}().")
    if type(env) is tuple and len(env) == 2 and hasattr(env[0], "default_params"):
        return _suite("gymnax").adapt(*env)  # what gymnax.make returns
    if hasattr(env, "default_params"):
        return _suite("gymnax").adapt(env)
    if any(base.__module__ == "brax.envs.base" for base in type(env).__mro__):
        return _suite("brax").adapt(env)
    for needed in ("action_space", "reset", "step"):
        if not hasattr(env, needed):
            raise ValueError(
                f"The environment {type(env).__name__} has no `{needed}`. It needs `action_space`, "
                "`reset(key)` and `step(key, state, action)`."
            )
    return env
