"""What a setting may be. A rule returns the value in its one canonical form, or refuses it."""

import difflib
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from purejaxppo.settings.params import Params, plain


class Rule(NamedTuple):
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


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_count(value: Any) -> bool:
    return _is_number(value) and value >= 1 and value == int(value)


def _is_list(value: Any, of: Callable[[Any], bool]) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str) and all(map(of, value))


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and value != ""


def optional(rule: Rule) -> Rule:
    return Rule(
        f"{rule.allowed}, or None",
        lambda value: value is None or rule.accepts(value),
        lambda value: None if value is None else rule.convert(value),
    )


def one_of(*choices: str | None) -> Rule:
    return Rule("one of " + ", ".join(map(repr, choices)), lambda value: value in choices)


FLAG = Rule("True or False", lambda value: isinstance(value, bool))
NAME = Rule("a name", _is_name)
COUNT = Rule("a whole number of at least 1", _is_count, int)
NUMBER = Rule("a finite number", _is_number, float)
POSITIVE = Rule("a finite number above 0", lambda value: _is_number(value) and value > 0, float)
NON_NEGATIVE = Rule(
    "a finite number of at least 0", lambda value: _is_number(value) and value >= 0, float
)
FRACTION = Rule("a number from 0 to 1", lambda value: _is_number(value) and 0 <= value <= 1, float)
WIDTHS = Rule(
    "a list of layer widths, such as (64, 64)",
    lambda value: _is_list(value, _is_count),
    lambda value: tuple(map(int, value)),
)
KEYS = Rule(
    "a key of the observation, or a list of different ones",
    lambda value: (
        _is_name(value) or (_is_list(value, _is_name) and 0 < len(value) == len(set(value)))
    ),
    lambda value: (value,) if isinstance(value, str) else tuple(value),
)
PARAMS = Rule(
    "a dict from parameter names to numbers, strings, lists or such dicts",
    lambda value: value is None or (isinstance(value, Mapping) and Params.can_hold(value)),
    lambda value: Params(value or {}),
)
SEED = Rule(
    f"a whole number from 0 to {2**31 - 1}",
    lambda value: _is_number(value) and 0 <= value < 2**31 and value == int(value),
    int,
)


def seed_range(seed: Any, seeds: Any) -> range:
    first, count = SEED.apply("seed", seed), COUNT.apply("seeds", seeds)
    return range(first, SEED.apply("seed + seeds - 1", first + count - 1) + 1)
