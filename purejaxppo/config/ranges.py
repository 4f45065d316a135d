"""A range of values to search, as `sweep` and `make_pbt` take it."""

from typing import Any, NamedTuple

from purejaxppo.config.config import FIELDS
from purejaxppo.config.validators import NUMBER

FORMS = "(low, high) or (low, high, 'log')"


class Range(NamedTuple):
    low: float
    high: float
    log: bool

    def at(self, share: Any) -> Any:
        """The value so far along. A uniform share gives a uniform or a log-uniform value."""
        if self.log:
            return self.low * (self.high / self.low) ** share
        return self.low + (self.high - self.low) * share


def as_range(name: str, given: Any) -> Range:
    if not (isinstance(given, tuple) and len(given) >= 2 and given[2:] in ((), ("log",))):
        raise ValueError(f"The range of {name} must be {FORMS}, not {given!r}.")
    low, high = (NUMBER.apply(name, end) for end in given[:2])
    if low >= high or (given[2:] and low <= 0):
        need = "0 < low < high" if given[2:] else "low < high"
        raise ValueError(f"The range {given!r} of {name} is not allowed: it needs {need}.")
    if name in FIELDS:
        for end in given[:2]:
            FIELDS[name].metadata["validator"].apply(name, end)
    return Range(low, high, len(given) == 3)
