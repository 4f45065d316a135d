"""`sweep`: from settings and seeds to finished runs."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import jax

from purejaxppo.config.config import Config
from purejaxppo.config.validators import COUNT, FLAG, POSITIVE, optional
from purejaxppo.envs.host import SimulatorError
from purejaxppo.experiments.cache import compilation_cache_on
from purejaxppo.experiments.saving.folder import SWEEP, as_folder, locked
from purejaxppo.experiments.saving.parts import recorded
from purejaxppo.experiments.sweeps.batches import BatchLoop, started
from purejaxppo.experiments.sweeps.choices import parted, recorded_choices, varied
from purejaxppo.experiments.sweeps.groups import Group, make_groups
from purejaxppo.experiments.sweeps.growth import as_first_meant, check_comparable, grown, respelled
from purejaxppo.experiments.sweeps.loading import way_to_go_on
from purejaxppo.experiments.sweeps.plan import Plan
from purejaxppo.experiments.sweeps.ranking import rank
from purejaxppo.experiments.sweeps.report import write_report
from purejaxppo.experiments.sweeps.request import Request, check_parts
from purejaxppo.experiments.sweeps.result import Sweep
from purejaxppo.experiments.sweeps.sizing import check_one_fits, fitted_runs
from purejaxppo.experiments.sweeps.store import Described, Store, read_described
from purejaxppo.files import PathLike
from purejaxppo.progress import Progress, count_of
from purejaxppo.train.build import Parts, given_parts


def sweep(
    cfg: Config | Mapping[str, Any] | Sequence[Config] | PathLike,
    *,
    seeds: int | None = None,
    grid: Mapping[str, Any] | None = None,
    random: Mapping[str, Any] | None = None,
    samples: int | None = None,
    points: Sequence[Mapping[str, Any]] | None = None,
    envs: Sequence[Any] | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    max_batch: int | None = None,
    memory_gib: float | None = None,
    deterministic: bool | None = None,
    trust: bool = False,
    progress: bool = True,
    **parts: Unpack[Parts],
) -> Sweep:
    """Train and score each setting on each seed, in each environment.

    Args:
        cfg: what the settings change. A list has a config for each environment. The folder of a
            sweep stands for that sweep, to which the other arguments add.
        seeds: how many runs each setting gets. By default, 1.
        seed: run i of a setting trains from `jax.random.key(seed + i)`. By default, 0.
        grid: a list of values for some settings. An environment parameter is `env_params.NAME`.
            A part, such as `optimizer`, or a field of an extension, takes a dict of named choices.
        random: for some settings, `(low, high)`, `(low, high, "log")`, a list to choose from, or a
            SciPy distribution.
        samples: how many points to draw from those. Each goes with every point of the grid.
        points: chosen settings, each a dict of changes to `cfg`, with every point of the above.
        envs: names or objects, in place of `cfg.env`.
        out: a folder for the results. If it holds a sweep, only the missing runs are trained.
        max_batch: runs at a time. By default, what fits in memory and keeps the devices busy.
        memory_gib: what the runs may use of a device's memory. By default, all that is free.
        deterministic: True stands for `eval_actions="mode"`, and False for "sample".
        trust: lets the folder give its environments any text, as for `load_policy`.
        progress: whether to show a progress bar.
        **parts: users' own parts, as for `make_learner`.
    """
    if jax.process_count() > 1:
        raise ValueError("A sweep runs in one process: give each host its own seeds and folder.")
    grid, choices = parted(grid)
    own_parts, trust = sorted({*given_parts(parts), *varied(choices)}), FLAG.apply("trust", trust)
    max_batch = optional(COUNT).apply("max_batch", max_batch)
    gib = optional(POSITIVE).apply("memory_gib", memory_gib)
    budget = None if gib is None else int(gib * 2**30)
    request = Request(seeds, seed, grid, random, samples, points, envs, deterministic)
    if isinstance(cfg, str | os.PathLike):
        if out is not None and as_folder(out).resolve() != as_folder(cfg).resolve():
            raise ValueError(f"The sweep in {cfg} grows in place, and not into {out}.")
        out, (plan, objects) = cfg, request.added_to(as_folder(cfg), parts, trust)
    else:
        plan, objects = request.from_configs(cfg, parts.get("env"))

    with contextlib.ExitStack() as stack:
        stack.enter_context(compilation_cache_on())
        # Policies go to disk in any case, so that memory does not grow with the runs.
        scratch = Path(tempfile.mkdtemp(prefix="purejaxppo-")) if out is None else None
        folder = scratch / "sweep" if scratch else as_folder(out or "")
        stack.enter_context(locked(folder))
        saved = (folder / SWEEP).exists()
        described = read_described(folder, trust) if saved else Described([], own_parts, {})
        left_out = [*plan.names, *(f"env_params.{name}" for name in plan.base.env_params)]
        given = dict(objects)

        def record() -> dict[str, Any]:
            return recorded(given, parts, left_out) | recorded_choices(choices)

        numbers = record()
        if saved:
            plan = respelled(plan, described.plans[-1])
            if described.first_format < 3:
                plan = as_first_meant(plan, described.plans[-1])
            check_parts(folder, described, own_parts, numbers)
            check_comparable(folder, described.plans[-1], plan, not isinstance(cfg, list | tuple))
        store = Store(folder, described, mending=True)
        if scratch:
            weakref.finalize(store, shutil.rmtree, scratch, ignore_errors=True)
        plan = grown(whole, plan) if (whole := store.last_whole()) else plan
        objects = {env: objects.get(env) for env in plan.bases}

        shown = Progress(progress)
        try:
            with store.growing_to(plan, numbers, record):
                groups = make_groups(plan, objects, parts, choices)
                for group in groups:  # every mistake shows before the first compilation
                    check_one_fits(group, budget)
                _train(plan, groups, store, shown, max_batch, budget)
            store.keep_standings(rank(groups, store))
        except (KeyboardInterrupt, SystemExit, SimulatorError):
            if not scratch and (folder / SWEEP).exists():
                way = way_to_go_on(folder)
                shown.say(f"Stopped. All that was trained is saved in {folder}. {way}")
            raise
        result = Sweep(plan, lambda: groups, store)
        if out is not None:
            first_is_own = ["env"] * (next(iter(objects.values())) is not None)
            write_report(folder, result, sorted({*own_parts, *first_is_own}), bool(plan.names))
        return result


def _train(
    plan: Plan,
    groups: Sequence[Group],
    store: Store,
    shown: Progress,
    max_batch: int | None,
    budget: int | None,
) -> None:
    def steps(run: int, so_far: bool = False) -> int:
        cfg = plan.cells[run // len(plan.seeds)].cfg
        is_whole = not so_far or run in store.outcomes
        updates = cfg.num_updates if is_whole else store.unfinished.updates(plan, run)
        return updates * cfg.steps_per_update

    def report(gained: int) -> None:
        diverged = f", {store.diverged:,} diverged" * bool(store.diverged)
        shown.update(shown.done + gained, f"{len(store.outcomes):,}/{plan.size:,} runs{diverged}")

    devices = f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}"
    text = f"{count_of(plan.size, 'run')} in {count_of(len(groups), 'program')}, on {devices}."
    text += f" Already finished: {len(store.outcomes):,}." * bool(store.outcomes)
    shown.say(text + " Compiling comes first." * (len(store.outcomes) < plan.size))
    shown.start(*(sum(steps(run, x) for run in range(plan.size)) for x in (True, False)))
    with contextlib.closing(shown):
        for group in groups:
            runs = [run for cell in group.overrides for run in plan.runs(cell)]
            if not (todo := [run for run in runs if run not in store.outcomes]):
                continue
            name = str(min(group.overrides))
            with shown.paused():
                width = store.described.widths.get(name)
                count = len(todo if width is None else runs)
                parallel = fitted_runs(group, count, max_batch, budget, width)
                # This compiles the small programs, which would otherwise count as training.
                parallel.policies(started(plan, group, parallel, todo[:1]))
            if parallel.width != width:
                store.keep_width(name, parallel.width)
            for batch, last in store.unfinished.batches(plan, todo, parallel.size):
                BatchLoop(store, group, parallel, batch, last, report).run()
                report(0)
