"""`Config.randomize`: for each parameter, a kind of draw and its range."""

from collections.abc import Mapping
from typing import Any

from purejaxppo.config.frozen import FrozenDict, plain
from purejaxppo.config.spelling import read_value, respelled
from purejaxppo.config.validators import NUMBERS, Validator, unknown_name

KINDS = ("uniform", "log_uniform", "scale", "add")


def _checked(ranges: Mapping[str, Any] | None) -> FrozenDict:
    return FrozenDict(
        {name: _entry(name, x) for name, x in (ranges or {}).items() if x is not None}
    )


def _entry(name: str, entry: Any) -> dict[str, tuple]:
    if not isinstance(entry, Mapping) or len(entry) != 1:
        raise ValueError(
            f"randomize: {name}={entry!r} must have one kind with its range, such as "
            f"{{'scale': (0.8, 1.2)}}. The kinds are {', '.join(KINDS)}."
        )
    ((kind, ends),) = entry.items()
    if kind not in KINDS:
        raise ValueError(f"randomize: {name}: {unknown_name('kind of draw', kind, KINDS)}")
    ends = plain(ends)
    ends = tuple(map(plain, ends)) if isinstance(ends, list | tuple) else ends
    given = f"randomize: {name}.{kind}={ends!r} is not allowed:"
    if not (isinstance(ends, tuple) and len(ends) == 2 and NUMBERS.accepts(ends)):
        raise ValueError(f"{given} it must be a pair (low, high), of numbers or of lists of them.")

    import numpy as np  # which `--help` does not wait for

    try:
        in_order = np.less_equal(*ends).all()
    except ValueError:
        raise ValueError(f"{given} low and high must have one shape.") from None
    if not in_order:
        raise ValueError(f"{given} low must not be above high.")
    if kind == "log_uniform" and np.min(ends[0]) <= 0:
        raise ValueError(f"{given} low must be above 0.")
    return {kind: ends}


RANGES = Validator(
    "a dict such as {'mass': {'scale': (0.8, 1.2)}}. A function goes to the keyword randomize=",
    lambda x: x is None or (isinstance(x, Mapping) and all(isinstance(k, str) for k in x)),
    _checked,
)


def ranges_as_meant(ranges: Any) -> Any:
    """From a file or flags, which may also say `mass.scale: 0.8:1.2`, or have numbers in quotes."""
    if not isinstance(ranges, Mapping):
        return ranges
    found: dict[Any, Any] = {}
    for word, entry in ranges.items():
        name, _, kind = str(word).rpartition(".")
        if isinstance(entry, Mapping | None) or not name:
            name, kind = word, ""
        entry = {kind: entry} if kind else entry
        if isinstance(entry, Mapping):
            entry = (found.get(name) or {}) | {k: _ends(x) for k, x in entry.items()}
        found[name] = entry
    return found


def _ends(ends: Any) -> Any:
    if isinstance(ends, str):
        return read_value(f"[{ends.strip('()').replace(':', ', ')}]")
    return respelled(ends)
