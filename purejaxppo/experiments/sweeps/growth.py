"""From the sweep that a folder holds and a new call to the sweep that has both."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from purejaxppo.config.config import Config
from purejaxppo.config.formats import as_when_saved, with_own_repeat
from purejaxppo.config.frozen import FrozenDict
from purejaxppo.experiments.sweeps.plan import (
    WITHOUT_EFFECT,
    Plan,
    Setting,
    check_size,
    completed,
    flat_settings,
)

_BUILT_IN = ("wrappers", "extensions")


def grown(old: Plan, new: Plan) -> Plan:
    """Old settings and environments keep their places, and new ones follow."""
    first, end = min(old.seeds.start, new.seeds.start), max(old.seeds.stop, new.seeds.stop)
    if end - first > len(old.seeds) + len(new.seeds):
        raise ValueError(
            f"seed={new.seeds.start} would leave a gap beside the sweep's seeds {old.seeds[0]} to "
            f"{old.seeds[-1]}. Raise seeds, or choose another folder."
        )
    if missing := [env for env in old.objects if env not in new.objects]:
        raise ValueError(f"This sweep also has the environment {missing[0]}: give it again.")
    names = dict.fromkeys([*old.names, *new.names])
    each = [completed(plan.settings, names, plan.bases.values()) for plan in (old, new)]
    settings = _joined(*each)
    bases = old.bases | new.bases
    check_size(len(bases) * len(settings) * (end - first))
    return Plan(bases, new.objects, settings, range(first, end))


def crossed(given: list[Setting], saved: list[Setting], bases: Iterable[Config]) -> list[Setting]:
    """`saved`, and each of `given` with each combination that it has of the other names."""
    others = [{k: x for k, x in setting.items() if k not in given[0]} for setting in saved]
    distinct = {FrozenDict(setting): setting for setting in others}.values()
    both = [*saved, *(rest | setting for setting in given for rest in distinct)]
    whole = completed(both, {**saved[0], **given[0]}, bases)
    return _joined(whole[: len(saved)], whole[len(saved) :])


def _joined(old: list[Setting], new: list[Setting]) -> list[Setting]:
    """Of two equal ones the new is taken, as the folder's own text is not trusted."""
    keys, fresh = list(map(FrozenDict, old)), {FrozenDict(setting): setting for setting in new}
    kept, known = [fresh.get(key, x) for key, x in zip(keys, old, strict=True)], set(keys)
    return kept + [setting for key, setting in fresh.items() if key not in known]


def respelled(new: Plan, old: Plan) -> Plan:
    """`new`, with the names that `old` has for the same environments."""
    spelling = {bare_name(env): env for env in old.bases if env not in old.objects}
    names = {k: k if k in new.objects else spelling.get(bare_name(k), k) for k in new.bases}
    return dataclasses.replace(new, bases={names[env]: x for env, x in new.bases.items()})


def as_first_meant(new: Plan, old: Plan) -> Plan:
    """For a sweep from before format 3, which the call that began it must still go on with."""
    bases = {env: as_when_saved(x, old.bases.get(env, old.base)) for env, x in new.bases.items()}
    return dataclasses.replace(new, bases=bases, settings=list(map(with_own_repeat, new.settings)))


def bare_name(env: str) -> str:
    """Without a prefix that may be left out."""
    return env.removeprefix("gymnax/").removeprefix("brax/")


def check_comparable(folder: Path, old: Plan, new: Plan, one_config: bool) -> None:
    """With `one_config`, a new environment must have the settings of the others too."""
    common = [(old.bases[env], new.bases[env]) for env in new.bases if env in old.bases]
    ignored = {*WITHOUT_EFFECT, *old.names, *new.names}
    for pair in common or [(old.base, new.base)] * one_config:
        theirs, ours = (
            {k: x for k, x in flat_settings(c).items() if k not in ignored} for c in pair
        )
        for side in (theirs, ours):  # their arguments have names of their own
            side |= {k: [next(iter(x)) for x in side[k]] for k in _BUILT_IN if k in side}
        refuse_differences(folder, theirs, ours)


def refuse_differences(
    folder: Path, theirs: Mapping[str, Any], ours: Mapping[str, Any], hint: str = ""
) -> None:
    for name in {**ours, **theirs}:
        if name not in theirs or name not in ours or theirs[name] != ours[name]:
            there, here = (repr(x[name]) if name in x else "not set" for x in (theirs, ours))
            raise ValueError(
                f"{folder} holds a sweep whose runs would not compare with these: {name} is "
                f"{there} there, and {here} here. Put that back, or choose another folder.{hint}"
            )
