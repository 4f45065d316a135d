"""From the metrics that a user names to the columns that they stand for."""

import re
from collections.abc import Sequence

from purejaxppo.config.validators import unknown_name
from purejaxppo.experiments.comparing.series import SCORE, Series

# In this order, as a reward's terms add up to the return over an episode, and not over a step.
_PREFIXES = ("", "episode_info/", "info/")


def named_metrics(series: Sequence[Series], given: str | Sequence[str] | None) -> list[str]:
    """A name of `info` needs no prefix, and `*` stands for any text without a slash."""
    if not given:
        return []
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"metric must be a name or a list of names, not {given!r}.")
    known = list(dict.fromkeys(column for one in series for column in one.metrics()))
    found: list[str] = []
    for name in names:
        columns = _matching(name, known)
        if len(names) > 1 and not set(columns) & set(known):
            raise unknown_name("metric", name, known)
        found += columns or [name]  # the series that lacks it will say so
    return list(dict.fromkeys(found))


def only_one(metrics: Sequence[str], what: str) -> str | None:
    if len(metrics) > 1:
        raise ValueError(
            f"{what} takes one metric, not {', '.join(metrics)}. Only curves show several."
        )
    return metrics[0] if metrics else None


def without_common_prefix(metrics: Sequence[str]) -> tuple[str, list[str]]:
    """Such as `episode_info`, which an axis can say once for all. It is empty if they differ."""
    prefixes, _, rests = zip(*(name.partition("/") for name in metrics), strict=True)
    return (prefixes[0], list(rests)) if len(set(prefixes)) == 1 else ("", list(metrics))


def _matching(name: str, known: Sequence[str]) -> list[str]:
    if name in known or name == SCORE:
        return [name]
    pattern = "[^/]*".join(map(re.escape, name.split("*")))
    each = ([x for x in known if re.fullmatch(prefix + pattern, x)] for prefix in _PREFIXES)
    return next(filter(None, each), [])
