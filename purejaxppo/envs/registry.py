"""From a name or any suite's object to an environment in our protocol."""

import dataclasses
import difflib
import inspect
from collections.abc import Callable, Mapping
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import jax

from purejaxppo.config.extras import require
from purejaxppo.config.trust import refuse_untrusted
from purejaxppo.config.validators import unknown_name
from purejaxppo.envs.adapter import Adapter, Layer
from purejaxppo.envs.host import kinds, source
from purejaxppo.envs.host.kinds.function import is_simulator
from purejaxppo.envs.parameters import parameters, with_parameters

CORE = ("gymnax", "brax")  # the order in which a bare name is looked up
# Each of these comes with the extra of its name. The value is its package.
_EXTRAS = {
    "playground": "mujoco_playground",
    "jumanji": "jumanji",
    "jaxmarl": "jaxmarl",
    "craftax": "craftax",
    "navix": "navix",
    "pgx": "pgx",
}
# Parameters whose text only picks one of the suite's own choices, and so may come from a folder.
_SAFE_TEXT = {
    "brax": ("backend",),
    "playground": ("impl",),
    "jaxmarl": ("action_type", "act_type", "observation_type", "layout"),
    "navix": ("observation_fn",),
}
_YIELDING = ("pgx",)  # to a suite that a user registered under that prefix before we had it
_ENTRY_POINTS = "purejaxppo.suites"


@dataclasses.dataclass(frozen=True)
class _Registered:
    """A user's suite, with the functions that our modules have."""

    factories: Mapping[str, Callable[..., Any]]

    def names(self) -> list[str]:
        return list(self.factories)

    def make(self, name: str, parameters: dict[str, Any]) -> Any:
        """What the factory does not take must be a parameter of what it returns."""
        own = inspect.signature(self.factories[name]).parameters
        takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in own.values())
        arguments = {k: v for k, v in parameters.items() if takes_any or k in own}
        env = _adapted(self.factories[name](**arguments))
        return with_parameters(env, {k: v for k, v in parameters.items() if k not in arguments})


_registered: dict[str, _Registered] = {}


def register_suite(prefix: str, environments: Mapping[str, Callable[..., Any]]) -> None:
    """Make `"prefix/Name"` an environment's name, in this process.

    `environments` has, for each name, a class or function that takes `env_params` as keywords and
    returns the environment. A package can offer such a dict as an entry point instead.
    """
    if not (isinstance(environments, Mapping) and all(map(callable, environments.values()))):
        raise ValueError(f"The suite {prefix!r} must be a dict from names to classes or functions.")
    for name in (prefix, *environments):
        if not isinstance(name, str) or not name or {"/", ":"} & set(name):
            raise ValueError(f"The name {name!r} is not allowed: it must be text without / or :.")
    if prefix in (*CORE, *_EXTRAS, *kinds.SUITES) and prefix not in _YIELDING:
        raise ValueError(f"The prefix {prefix!r} is that of a built-in suite: choose another.")
    _registered[prefix] = _Registered(dict(environments))


def prefixes() -> list[str]:
    offered = sorted(metadata.entry_points(group=_ENTRY_POINTS).names)
    return list(dict.fromkeys([*CORE, *_EXTRAS, *kinds.SUITES, *_registered, *offered]))


def _suite(prefix: str) -> Any:
    # Each takes seconds to import, and some start JAX's backend.
    if prefix in CORE:
        return import_module(f"{__package__}.suites.{prefix}")
    if prefix in _EXTRAS and prefix not in _registered:
        return require(f"{__package__}.suites.{prefix}", extra=prefix)
    if prefix not in _registered:
        if prefix not in prefixes():
            raise unknown_name("environment suite", prefix, prefixes())
        register_suite(prefix, metadata.entry_points(group=_ENTRY_POINTS)[prefix].load())
    return _registered[prefix]


def names(prefix: str) -> list[str]:
    return (kinds.suite if prefix in kinds.SUITES else _suite)(prefix).names()


def full_name(name: str) -> str:
    """`suite/name`, for a name with or without its prefix."""
    if kinds.is_host(name):
        kinds.kind_of(name)  # which refuses an unknown one
        return name
    if ":" in name:
        raise ValueError(
            f"The environment {name!r} is Python code, and a file's word is never enough to import "
            f"that. Type --env {name} on the command line, or pass the object as env=."
        )
    prefix, _, bare = name.rpartition("/")
    if prefix and prefix not in prefixes():
        raise ValueError(_meant(name) or unknown_name("environment suite", prefix, prefixes()))
    known: list[str] = []
    for suite in [prefix] if prefix else CORE:
        known += names(suite)
        if bare in known:
            return f"{suite}/{bare}"
    if not prefix and (meant := _meant(name)):
        raise ValueError(meant)
    others = *_EXTRAS, *kinds.SUITES
    hint = "" if prefix else f" Other suites need their prefix: {'/, '.join(others)}/."
    raise ValueError(f"{unknown_name('environment', bare, known)}{hint}")


def _meant(name: str) -> str | None:
    """For a name that no suite has, but that is Gymnasium's, or is a folder's or nearly so."""
    if name.startswith("ALE/") or name in names("gymnasium"):
        return f"{name!r} is a name of Gymnasium's. Did you mean 'gymnasium/{name}'?"
    path = Path(name)
    if path.is_dir():
        return f"{name} is a folder, and no environment. Did you mean a config file inside it?"
    folders = [str(x) for x in path.parent.glob("*/") if x.is_dir()]
    if nearest := difflib.get_close_matches(str(path), folders, n=1, cutoff=0.75):
        return f"There is no environment or folder {name}. Did you mean the folder {nearest[0]}?"
    return f"There is no environment or folder {name}." if "/" in name and folders else None


def make_env(name: str, /, **env_params: Any) -> Any:
    """One instance of a suite's environment. It never resets itself."""
    if not isinstance(name, str):
        raise ValueError(
            f"make_env takes a name, not a {type(name).__name__}. Pass an object itself as env=."
        )
    refuse_uncompiled(name)
    # Inside a user's jit, a suite's constructor must still get real numbers.
    with jax.ensure_compile_time_eval():
        suite, bare = full_name(name).split("/")
        maker = _registered[suite].factories[bare] if suite in _registered else None
        refuse_untrusted(env_params, safe=getattr(maker, "safe_text", _SAFE_TEXT.get(suite, ())))
        return _suite(suite).make(bare, env_params)


def as_env(env: Any, env_params: Mapping[str, Any]) -> Any:
    """A name or any suite's object as an environment."""
    if isinstance(env, str):
        return make_env(env, **env_params)
    present = parameters(env := _adapted(env))
    unchanged = [k for k, x in env_params.items() if repr(x) == repr(present.get(k))]
    refuse_untrusted(env_params, safe=[*unchanged, *getattr(env, "safe_text", ())])
    return with_parameters(env, env_params)


def name_of(env: Any) -> str:
    """Of any object, under its built-in wrappers. Only one with a prefix can be built again."""
    if kinds.is_host(env):
        return source.name_of(env)
    env = _adapted(env)
    if isinstance(env, Layer) and type(env).__module__.startswith(f"{__package__}."):
        return name_of(env.env)
    return env.name if isinstance(env, Adapter) else type(env).__qualname__


def refuse_uncompiled(env: Any) -> None:
    if kinds.is_host(env):
        raise ValueError(
            f"{name_of(env)} stands for a simulator, which runs in Python and cannot "
            "be compiled. Train on it with `run` or `sweep`, and name wrappers in the Config."
        )


def _adapted(env: Any) -> Any:
    refuse_uncompiled(env)
    if isinstance(env, Layer):
        return env
    if isinstance(env, type):
        raise ValueError(f"env must be an instance, not a class: pass {env.__name__}().")
    packages = {base.__module__.partition(".")[0] for base in type(env).__mro__}
    for prefix, package in _EXTRAS.items():
        if package in packages:
            return _suite(prefix).adapt(env)
    if type(env) is tuple and len(env) == 2 and hasattr(env[0], "default_params"):
        return _suite("gymnax").adapt(*env)  # what gymnax.make returns
    if hasattr(env, "default_params"):
        return _suite("gymnax").adapt(env)
    if any(base.__module__ == "brax.envs.base" for base in type(env).__mro__):
        return _suite("brax").adapt(env)
    if is_simulator(type(env)) and "seed" in inspect.signature(env.reset).parameters:
        raise ValueError(
            f"{type(env).__name__} is a simulator, which runs in Python and cannot be compiled. "
            "Give `run` a function that makes one, or a name such as 'gymnasium/CartPole-v1'."
        )
    for needed in ("action_space", "reset", "step"):
        if not hasattr(env, needed):
            raise ValueError(
                f"The environment {type(env).__name__} has no `{needed}`. It needs `action_space`, "
                "`reset(key)` and `step(key, state, action)`."
            )
    return env
