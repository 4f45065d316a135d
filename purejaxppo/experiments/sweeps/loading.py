"""`load_sweep`: a finished sweep, from its folder."""

import shlex
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from purejaxppo.config.validators import FLAG
from purejaxppo.envs.parameters import as_saved
from purejaxppo.experiments.saving.folder import SWEEP, as_folder, refuse_links_out
from purejaxppo.experiments.sweeps.choices import parted, varied
from purejaxppo.experiments.sweeps.groups import Group, environments, make_groups
from purejaxppo.experiments.sweeps.plan import CHOICE
from purejaxppo.experiments.sweeps.result import Sweep
from purejaxppo.experiments.sweeps.store import Store, read_described
from purejaxppo.files import PathLike
from purejaxppo.train.build import Parts, given_parts


def way_to_go_on(folder: Path) -> str:
    command = shlex.join(["purejaxppo", "sweep", str(folder)])
    return f"The same sweep call goes on with it, and so does {command}."


def load_sweep(
    folder: PathLike,
    *,
    envs: Sequence[Any] | None = None,
    grid: Mapping[str, Any] | None = None,
    trust: bool = False,
    **parts: Unpack[Parts],
) -> Sweep:
    """What `sweep` returned. Only `best` needs users' own environments and parts again.

    `grid` has any named choices of parts, as `sweep` had them. `trust` lets the folder give its
    environments any text, as for `load_policy`.
    """
    folder, choices = as_folder(folder), parted(grid)[1]
    given = [*given_parts(parts), *varied(choices)]
    if not (folder / SWEEP).is_file():
        raise ValueError(f"{folder} is not a sweep: it has no {SWEEP}.")
    described = read_described(folder, FLAG.apply("trust", trust))
    refuse_links_out(folder)
    store, latest = Store(folder, described, mending=False), described.plans[-1]
    if (plan := store.last_whole()) is not latest:
        finished = f"{len(store.found(latest)):,} of its {latest.size:,} runs"
        text = f"{folder} has {finished}. {way_to_go_on(folder)}"
        if plan is None:
            raise ValueError(text)
        warnings.warn(f"{text} These are the {plan.size:,} that it had before.", stacklevel=1)
    assert plan is not None
    store.serve(plan)
    own_parts, objects = described.own_parts, plan.objects

    def groups() -> list[Group]:
        names = list(plan.bases)
        found = environments(
            plan.base, envs or (None if "env" in given else names), parts.get("env")
        )
        unnamed = [name for name, own in found.items() if own is not None]
        if ({*given, "env"}, set(found), set(unnamed)) != (
            {*own_parts, "env"},
            {*names},
            {*objects},
        ):
            needed = own_parts + ["envs"] * bool(objects and "env" not in own_parts)
            needed = list(dict.fromkeys("grid" if CHOICE + x in plan.names else x for x in needed))
            cure = ", ".join([repr(str(folder)), *(f"{name}=..." for name in needed)])
            raise ValueError(
                f"`best` needs what the sweep ran with, in {', '.join(names)}. Code is never "
                f"loaded from a folder, so call load_sweep({cure})."
            )
        with as_saved():
            return make_groups(plan, found, parts, choices)

    return Sweep(plan, groups, store)
