"""Users' own parts by their names and fields, so that a folder never mixes the work of two.

A change in the code of a class or of a named function cannot be noticed.
"""

import inspect
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from purejaxppo.envs.adapter import Adapter, Physical
from purejaxppo.envs.host.kinds import is_host
from purejaxppo.envs.parameters import dataclass_parameters, parameters
from purejaxppo.envs.registry import as_env, name_of
from purejaxppo.envs.wrapper import layers
from purejaxppo.experiments.saving.fingerprints import contents, fingerprint, of_contents
from purejaxppo.train.build import Parts

ENVIRONMENT = "the environment"
_ON_TORSO = "a head on the torso"
_HOW_IT_RUNS = ("num_envs", "vectorization_mode", "vector_kwargs")  # of `gymnasium.make_vec`
_FUNCTIONS = ("optimizer", "extra_loss", "update_rule", "randomize")


def recorded(objects: Mapping[str, Any], parts: Parts, left_out: Collection[str]) -> dict[str, Any]:
    """As a file can hold them. `objects` are environments, and `left_out` has names of a sweep."""
    values: dict[str, Any] = {}
    for name, env in objects.items():
        own = _of_environment(env).items()
        values |= {f"{name}'s {k}": x for k, x in own if f"env_params.{k}" not in left_out}
    extensions = parts.get("extensions")
    for name, extension in extensions.items() if isinstance(extensions, Mapping) else ():
        values[f"the extension {name}"] = type(extension).__name__
        values |= {f"{name}.{k}": x for k, x in contents(extension).items()}
    values |= {f"the {name}": part for name in _FUNCTIONS if (part := parts.get(name)) is not None}
    each = [fingerprint(name, x) for name, x in values.items() if name not in left_out]
    modules = dataclass_parameters(parts.get("agent"))
    if modules.get("torso") is None:  # as it is missing in folders from before it could be given
        modules.pop("torso", None)
    for role, module in modules.items():
        name = _ON_TORSO if module is None and "torso" in modules else type(module).__name__
        each += [{f"the {role}": name}, of_contents(f"the {role}", module)]
        each += [fingerprint(f"the {role}'s maker", module)] if hasattr(module, "__name__") else []
    return {name: x for found in each for name, x in found.items()}


def of_run(parts: Parts, env_params: Collection[str], before: Any = None) -> dict[str, Any]:
    """A parameter that the config sets does not depend on the object.

    `before` is the name that the environment had. A subclass of that counts as a change of code.
    """
    env, left_out = parts.get("env"), [f"env_params.{name}" for name in env_params]
    if env is None:
        return recorded({}, parts, left_out)
    if is_host(env):  # a simulator that has failed may be made in another way
        return recorded({name_of(env): env}, parts, left_out)
    is_derived = before in (kind.__qualname__ for kind in type(env).__mro__)
    name = before if is_derived else name_of(env)
    return {ENVIRONMENT: name} | recorded({name: env}, parts, left_out)


def steady(saved: Mapping[str, Any], before: Mapping[str, Any], after: Mapping[str, Any]) -> dict:
    """`saved`, without what changed by itself during training, as a log or a counter does."""
    return {name: x for name, x in saved.items() if before.get(name) == after.get(name)}


def as_settings(found: Mapping[str, Any]) -> dict[str, str]:
    """The parts' names, for labels."""
    names = {k: x for k, x in found.items() if k.startswith("the ") and "'s " not in k}
    kept = {k: x for k, x in names.items() if k != ENVIRONMENT and x not in ("NoneType", _ON_TORSO)}
    return {k.removeprefix("the ").removeprefix("extension "): str(x) for k, x in kept.items()}


def _of_environment(env: Any) -> dict[str, Any]:
    if env is None or isinstance(env, str):
        return {}
    if not is_host(env):
        each = layers(env := as_env(env, {}))
        kinds = {"layers": [type(x).__name__ for x in each]} if each[1:] else {}
        inner = each[-1].arguments if isinstance(each[-1], Adapter) else contents(each[-1])
        model = each[-1].model_summary if isinstance(each[-1], Physical) else {}
        return kinds | inner | model | parameters(env)
    if not callable(env):  # a vector environment
        spec, makers = (getattr(env.unwrapped, name, None) for name in ("spec", "env_fns"))
        if spec is None:
            return {"maker": makers[0]} if isinstance(makers, Sequence) else {}
        return {"id": spec.id} | {k: x for k, x in spec.kwargs.items() if k not in _HOW_IT_RUNS}
    arguments = {k: x.default for k, x in inspect.signature(env).parameters.items()}
    return contents(env) | arguments | ({"code": env} if name_of(env) == "<lambda>" else {})
