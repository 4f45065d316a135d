"""The wrappers and extensions that a config can name. It can name no other code."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from purejaxppo.config.frozen import FrozenDict, plain
from purejaxppo.config.spelling import or_none, respelled
from purejaxppo.config.validators import (
    FLAG,
    FRACTION,
    KEYS,
    NAME,
    NON_NEGATIVE,
    NUMBER,
    NUMBERS,
    POSITIVE,
    WIDTH,
    Validator,
    count_up_to,
    one_of,
    optional,
    unknown_name,
)


def _each_non_negative(value: Any) -> bool:
    is_list = isinstance(value, list | tuple)
    return all(map(_each_non_negative, value)) if is_list else NON_NEGATIVE.accepts(value)


_SCALE = Validator(f"{NON_NEGATIVE.allowed}, or a list of them", _each_non_negative)
_BOUND = Validator("a number", lambda x: type(x) in (int, float) and x == x, float)  # or infinity
# What the plain arguments of each built-in one may be, in a config and on an object.
ARGUMENTS: dict[str, dict[str, Validator]] = {
    "History": {"length": count_up_to(10_000), "keys": optional(KEYS)},
    "Noise": {"scale": _SCALE, "keys": optional(KEYS)},
    "Delay": {"steps": count_up_to(10_000, least=0), "of": one_of("action", "obs")},
    "LastAction": {"reward": FLAG},
    "Trials": {"episodes": count_up_to(100_000)},
    "LevelReplay": {
        "size": count_up_to(2**16),
        "replay": FRACTION,
        "temperature": POSITIVE,
        "staleness": FRACTION,
    },
    "RND": {"coef": NUMBER, "width": WIDTH},
    "Lagrangian": {
        "limit": _BOUND,
        "cost": NAME,
        "rate": NON_NEGATIVE,
        "gain": NON_NEGATIVE,
        "width": WIDTH,
    },
    "Curriculum": {
        "parameter": NAME,
        "start": NUMBERS,
        "end": NUMBERS,
        "threshold": _BOUND,
        "score": optional(NAME),
        "levels": count_up_to(2**24, least=0),
        "episodes": count_up_to(2**31 - 1, least=0),
    },
    "Mirror": {"coef": NUMBER, "samples": NUMBER},
    "Distill": {"coef": NUMBER},
}


def _pairs(value: Any) -> list[tuple[Any, Any]]:
    """(name, arguments), from a name, a dict by name, or a list of either."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [pair for item in value for pair in _pairs(item)]
    return [] if value is None else [(value, None)]


def _named(*names: str) -> Validator:
    """Its canonical form is a tuple of `{Name: {argument: value}}`."""
    spelled = {name.lower(): name for name in names}

    def accepts(value: Any) -> bool:
        pairs = _pairs(value)
        return all(str(k).lower() in spelled and isinstance(x, Mapping | None) for k, x in pairs)

    def convert(value: Any) -> tuple[FrozenDict, ...]:
        each = ((spelled[k.lower()], x or {}) for k, x in _pairs(value))
        return tuple(FrozenDict({name: _checked(name, x)}) for name, x in each)

    return Validator(
        f"any of {', '.join(names)}, each with a dict of its arguments", accepts, convert
    )


WRAPPERS = _named("History", "Noise", "Delay", "LastAction", "Trials")
EXTENSIONS = _named("RND", "Lagrangian", "Curriculum", "LevelReplay")


def _checked(kind: str, arguments: Mapping[Any, Any]) -> dict[str, Any]:
    known, named = ARGUMENTS[kind], {str(k).lower(): x for k, x in arguments.items()}
    for name in named.keys() - known.keys():
        # Between braces, YAML reads 0,1 as 0 and a name.
        hint = " A decimal number takes a point, and no comma." * name.isdecimal()
        raise ValueError(f"{unknown_name(f'argument of {kind}', name, known)}{hint}")
    return {name: known[name].apply(f"{kind}'s {name}", x) for name, x in named.items()}


def check_fields(built_in: Any) -> None:
    """Those of an object that hold plain values. JAX may put anything in place of a number."""
    kind = next(x.__name__ for x in type(built_in).__mro__ if x.__name__ in ARGUMENTS)
    own = {name: getattr(built_in, name) for name in ARGUMENTS[kind]}
    is_static = {x.name: x.metadata.get("pytree_node") is False for x in fields(built_in)}
    given = {k: x for k, x in own.items() if is_static[k] or isinstance(x, int | float | str)}
    for name, value in _checked(kind, given).items():
        object.__setattr__(built_in, name, value)


def argument_as_meant(kind: str, name: Any, value: Any) -> Any:
    """From a file or a flag, as a setting's value is read."""
    arguments = next((x for k, x in ARGUMENTS.items() if k.lower() == kind.lower()), {})
    validator, value = arguments.get(str(name).lower()), or_none(plain(value))
    if validator is None or validator.accepts(value):
        return value
    return meant if validator.accepts(meant := respelled(value)) else value


def entries_as_meant(value: Any) -> list[dict]:
    """The same for every argument of `wrappers` or `extensions`."""

    def meant(kind: str, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return or_none(given)
        return {name: argument_as_meant(kind, name, x) for name, x in given.items()}

    return [{str(kind): meant(str(kind), given)} for kind, given in _pairs(value)]


def built(kinds: Mapping[str, Callable], entry: Mapping[str, Any], *first: Any) -> Any:
    """The object that one entry describes."""
    ((name, arguments),) = entry.items()
    try:
        inspect.signature(kinds[name]).bind(*first, **arguments)
    except TypeError as error:
        raise ValueError(f"{name} is {error}.") from None
    return kinds[name](*first, **arguments)
