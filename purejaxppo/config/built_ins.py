"""The wrappers and extensions that a config can name. It can name no other code."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from purejaxppo.config.frozen import FrozenDict
from purejaxppo.config.validators import PARAMS, Validator, unknown_name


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
        return all(str(k).lower() in spelled and PARAMS.accepts(x) for k, x in _pairs(value))

    def convert(value: Any) -> tuple[FrozenDict, ...]:
        return tuple(FrozenDict({spelled[k.lower()]: x or {}}) for k, x in _pairs(value))

    return Validator(
        f"any of {', '.join(names)}, each with a dict of its arguments", accepts, convert
    )


WRAPPERS = _named("History", "Noise", "Delay")
EXTENSIONS = _named("RND", "Lagrangian", "Curriculum")


def built(kinds: Mapping[str, Callable], entry: Mapping[str, Any], *first: Any) -> Any:
    """The object that one entry describes."""
    ((name, arguments),) = entry.items()
    signature = inspect.signature(kinds[name])
    for argument in arguments:
        if argument not in (known := list(signature.parameters)[len(first) :]):
            raise unknown_name(f"argument of {name}", argument, known)
    try:
        signature.bind(*first, **arguments)
    except TypeError as error:
        raise ValueError(f"{name} is {error}.") from None
    return kinds[name](*first, **arguments)
