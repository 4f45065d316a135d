"""What a setting may be. A validator returns the value in its one canonical form, or refuses it."""

import difflib
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from purejaxppo.config.frozen import FrozenDict, plain

_SMALLEST, _LARGEST = 1.2e-38, 3.4e38  # of float32, in which training computes
MOST_RUNS = 1_000_000


class Validator(NamedTuple):
    allowed: str  # finishes the sentence "It must be ..."
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value

    def apply(self, name: str, value: Any) -> Any:
        try:
            value = plain(value)
        except TypeError:  # a tracer has no value yet
            raise ValueError(
                f"{name} is traced, and must be a plain value here. A continuous setting can be "
                "traced as an argument, as in train(key, lr=lr)."
            ) from None
        if not self.accepts(value):
            text = " This is text." if isinstance(value, str) and value[:1].isdigit() else ""
            raise ValueError(f"{name}={value!r} is not allowed: it must be {self.allowed}.{text}")
        return self.convert(value)


def unknown_name(kind: str, name: object, known: Iterable[str]) -> ValueError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower, n=1)
    if nearest:
        return ValueError(f"Unknown {kind} {name!r}. Did you mean {by_lower[nearest[0]]!r}?")
    choices = ", ".join(sorted(by_lower.values())) or "none"
    return ValueError(f"Unknown {kind} {name!r}. The choices are: {choices}.")


def check_function(name: str, value: object) -> None:
    """Refuses what is given and cannot be called."""
    if value is not None and not callable(value):
        raise ValueError(f"{name} must be a function, not {type(value).__name__}.")


def _is_number(value: Any, low: float = -_LARGEST, high: float = _LARGEST) -> bool:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return real and low <= value <= high


def _is_list(value: Any, of: Callable[[Any], bool]) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str) and all(map(of, value))


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and value != ""


def _with_flags(value: Any) -> Any:
    """A flag in quotes is still a flag. As text, "false" would count as true."""
    if isinstance(value, Mapping):
        return {name: _with_flags(x) for name, x in value.items()}
    is_flag = isinstance(value, str) and value.lower() in ("true", "false")
    return value.lower() == "true" if is_flag else value


def optional(validator: Validator) -> Validator:
    return Validator(
        f"{validator.allowed}, or None",
        lambda value: value is None or validator.accepts(value),
        lambda value: None if value is None else validator.convert(value),
    )


def one_of(*choices: str | None) -> Validator:
    return Validator("one of " + ", ".join(map(repr, choices)), lambda value: value in choices)


def count_up_to(most: int, least: int = 1) -> Validator:
    allowed = f"a whole number from {least} to {most:,}"
    return Validator(allowed, lambda x: _is_number(x, least, most) and x == int(x), int)


def _number(low: float, high: float = _LARGEST) -> Validator:
    allowed = f"a number from {low:g} to {high:g}"
    return Validator(allowed, lambda value: _is_number(value, low, high), float)


FLAG = Validator("True or False", lambda value: isinstance(value, bool))
FLAG_OR_AUTO = Validator("True, False or 'auto'", lambda x: FLAG.accepts(x) or x == "auto")
NAME = Validator("a name", _is_name)
COUNT = count_up_to(2**31 - 1)  # what a compiled program counts, in int32
LONG_COUNT = count_up_to(10**18)  # what only the host counts
INSTANCES = count_up_to(2**24)
REPEATS = count_up_to(100_000)
WIDTH = count_up_to(2**16)
DEPTH = count_up_to(1000)
NUMBER, POSITIVE, NON_NEGATIVE = _number(-_LARGEST), _number(_SMALLEST), _number(0)
FRACTION = _number(0, 1)
WIDTHS = Validator(
    "a list of layer widths, such as (64, 64): up to 1,000 of them, each up to 65,536",
    lambda value: _is_list(value, WIDTH.accepts) and DEPTH.accepts(len(value) or 1),
    lambda value: tuple(map(int, value)),
)
NUMBERS: Validator = Validator(
    "a number, or a list of them",
    lambda value: _is_number(value) or _is_list(value, NUMBERS.accepts),
)
KEYS = Validator(
    "a key of the observation, or a list of different ones",
    lambda value: (
        _is_name(value) or (_is_list(value, _is_name) and 0 < len(value) == len(set(value)))
    ),
    lambda value: (value,) if isinstance(value, str) else tuple(value),
)
PARAMS = Validator(
    "a dict from parameter names to numbers, strings, lists or such dicts",
    lambda value: value is None or (isinstance(value, Mapping) and FrozenDict.can_hold(value)),
    lambda value: FrozenDict(_with_flags(value or {})),
)
SEED = count_up_to(2**31 - 1, least=0)


def seed_range(seed: Any, seeds: Any) -> range:
    first, count = SEED.apply("seed", seed), count_up_to(MOST_RUNS).apply("seeds", seeds)
    return range(first, SEED.apply("seed + seeds - 1", first + count - 1) + 1)
