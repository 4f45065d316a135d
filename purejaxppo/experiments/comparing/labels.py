"""What each series is called: by default, by the settings in which it differs from the others."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from purejaxppo.experiments.comparing.series import Series, by_env

# They change no curve, or the axis shows them.
_UNSAID = (
    "env",
    "kernels",
    "vectorization_mode",
    "num_devices",
    "total_timesteps",
    "eval_every",
    "eval_episodes",
    "images",
)
_MOST_NAMES = 3  # beyond the swept ones. With more, a folder's name says it better


def labelled(series: Sequence[Series], given: Sequence[str] | None) -> list[Series]:
    """Series with one label are one method, in several environments."""
    names = differing(series)
    swept = [name for name in names if any(name in x.swept for x in series)]
    by_folder = len(names) - len(swept) > _MOST_NAMES
    settings = defaultdict(list)
    for one in series:
        settings[one.setting].append(one)

    def described(own: list[Series], digits: int) -> str:
        """Where each environment has its own preset, a name may have no one value."""
        # A missing argument of an extension or a wrapper may mean that there is none.
        shown = [
            k
            for k in names
            if (k in own[0].swept or not by_folder)
            and (k in own[0].settings or k.startswith("env_params."))
        ]
        values = {k: {short(x.settings.get(k, "default"), digits) for x in own} for k in shown}
        said = (
            f"{k.removeprefix('env_params.')}={min(x)}" for k, x in values.items() if len(x) == 1
        )
        return ", ".join(said)

    def clashing(labels: dict) -> set:
        counts = Counter((x.env, labels[x.setting]) for x in series)
        return {x.setting for x in series if counts[x.env, labels[x.setting]] > 1}

    def prefixed(folder: str, key: Any) -> str:
        return ": ".join(filter(None, (folder, said[key])))

    # Each step says more, where the last did not tell two apart.
    said = {key: described(own, 3) for key, own in settings.items()}
    said |= {key: described(settings[key], 12) for key in clashing(said)}
    unclear = clashing(said) | {key for key in said if by_folder or not said[key]}
    labels = said | {key: prefixed(settings[key][0].source.resolve().name, key) for key in unclear}
    if len({settings[key][0].source for key in clashing(labels)}) > 1:
        labels |= {key: prefixed(str(settings[key][0].source), key) for key in clashing(labels)}
    twins = clashing(labels)  # random search can draw a setting twice
    labels |= {key: f"{labels[key]} #{i}" for i, key in enumerate(labels) if key in twins}
    if given is not None and (clash := clashing(labels := _renamed(labels, given))):
        raise ValueError(f"Two in one environment have the label {labels[clash.pop()]!r}.")
    return [dataclasses.replace(one, label=labels[one.setting]) for one in series]


def differing(series: Sequence[Series]) -> list[str]:
    """The names that have several values within an environment."""
    found: dict[str, None] = {}
    for own in by_env(series).values():
        swept = dict.fromkeys(name for one in own for name in one.swept)
        # Within a sweep, only its swept names can differ.
        each = {(one.source, one.swept): one for one in own}.values()
        for name in swept | dict.fromkeys(name for one in each for name in one.settings):
            if name in swept or name not in _UNSAID:
                compared = own if name in swept else each
                if len({short(x.settings.get(name, "default"), 17) for x in compared}) > 1:
                    found[name] = None
    return list(found)


def short(value: Any, digits: int = 3) -> str:
    """Of wrappers and extensions only the names, as their arguments are settings of their own."""
    if isinstance(value, tuple | list):
        if all(isinstance(item, Mapping) for item in value):
            return "+".join(name for item in value for name in item) or "none"
        return f"[{','.join(short(item, digits) for item in value)}]"
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def _renamed(labels: dict, given: Sequence[str]) -> dict:
    usual = list(dict.fromkeys(labels.values()))
    if isinstance(given, str) or len(given) != len(usual):
        raise ValueError(f"labels needs {len(usual)} texts, in place of {usual}, not {given!r}.")
    names = dict(zip(usual, map(str, given), strict=True))
    return {key: names[label] for key, label in labels.items()}
