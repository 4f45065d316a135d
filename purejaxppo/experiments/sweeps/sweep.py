"""`sweep`: from settings and seeds to finished runs."""

import contextlib
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import jax

from purejaxppo.config.config import Config
from purejaxppo.config.mappings import as_config
from purejaxppo.config.validators import COUNT, FLAG, POSITIVE, optional, seed_range
from purejaxppo.experiments.cache import compilation_cache_on
from purejaxppo.experiments.progress import Progress, count_of
from purejaxppo.experiments.saving.folder import as_folder, locked
from purejaxppo.experiments.sweeps.batches import check_one_fits, fitted_runs, train_batch, warm_up
from purejaxppo.experiments.sweeps.groups import Group, environments, make_groups
from purejaxppo.experiments.sweeps.plan import Plan, make_cells, make_settings, with_points
from purejaxppo.experiments.sweeps.report import write_report
from purejaxppo.experiments.sweeps.result import Sweep
from purejaxppo.experiments.sweeps.store import Store
from purejaxppo.files import PathLike
from purejaxppo.train.build import Parts, given_parts


def sweep(
    cfg: Config | Mapping[str, Any],
    *,
    seeds: int = 1,
    grid: Mapping[str, Any] | None = None,
    random: Mapping[str, Any] | None = None,
    samples: int | None = None,
    points: Sequence[Mapping[str, Any]] | None = None,
    envs: Sequence[Any] | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    max_batch: int | None = None,
    memory_gib: float | None = None,
    deterministic: bool = True,
    progress: bool = True,
    **parts: Unpack[Parts],
) -> Sweep:
    """Train and score each setting on each seed, in each environment.

    Args:
        seeds, seed: run i of a setting trains from `jax.random.key(seed + i)`.
        grid: a list of values for some settings. An environment parameter is `env_params.NAME`.
        random, samples: so many points, each with every point of the grid. A setting takes
            `(low, high)`, `(low, high, "log")`, a list to choose from, or a SciPy distribution.
        points: chosen settings, each a dict of changes to `cfg`, with every point of the above.
        envs: names or objects, in place of `cfg.env`.
        out: a folder for the results. The same call again goes on where a killed one stopped.
        max_batch: runs at a time. By default, what fits in memory and keeps the devices busy.
        memory_gib: what the runs may use of a device's memory. By default, all that is free.
        deterministic: whether evaluation takes the policy's mode, or samples.
        parts: users' own parts, as for `make_learner`.
    """
    if jax.process_count() > 1:
        raise ValueError("A sweep runs in one process: give each host its own seeds and folder.")
    cfg, numbers, own_parts = as_config(cfg), seed_range(seed, seeds), given_parts(parts)
    max_batch = optional(COUNT).apply("max_batch", max_batch)
    gib = optional(POSITIVE).apply("memory_gib", memory_gib)
    budget = None if gib is None else int(gib * 2**30)
    objects = environments(cfg, envs, parts.get("env"))
    runs_each = len(numbers) * len(objects)
    settings = make_settings(grid, random, samples, numbers.start, runs_each)
    settings = with_points(cfg, points, settings, runs_each)
    cells = make_cells(cfg, objects, settings)
    plan = Plan(cfg, settings, cells, numbers, FLAG.apply("deterministic", deterministic))
    unnamed = [name for name, own in objects.items() if own is not None]

    with contextlib.ExitStack() as stack:
        stack.enter_context(compilation_cache_on())
        # Policies go to disk in any case, so that memory does not grow with the runs.
        folder = Path(tempfile.mkdtemp(prefix="purejaxppo-")) if out is None else as_folder(out)
        stack.enter_context(locked(folder))
        store = Store(folder, plan, own_parts, unnamed, kept=out is not None)
        if out is None:
            weakref.finalize(store, shutil.rmtree, folder, ignore_errors=True)

        groups = make_groups(plan, objects, parts)
        for group in groups:  # every mistake shows before the first compilation
            check_one_fits(group, budget)
        _train(plan, groups, store, Progress(progress), max_batch, budget)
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
    def steps(run: int) -> int:
        cfg = plan.cells[run // len(plan.seeds)].cfg
        return cfg.num_updates * cfg.steps_per_update

    def report(gained: int) -> None:
        diverged = f", {store.diverged:,} diverged" * bool(store.diverged)
        shown.update(shown.done + gained, f"{len(store.outcomes):,}/{plan.size:,} runs{diverged}")

    devices = f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}"
    text = f"{count_of(plan.size, 'run')} in {count_of(len(groups), 'program')}, on {devices}."
    text += f" Already finished: {len(store.outcomes):,}." * bool(store.outcomes)
    shown.say(text + " Compiling comes first." * (len(store.outcomes) < plan.size))
    with shown.start(sum(map(steps, store.outcomes)), sum(map(steps, range(plan.size)))):
        for group in groups:
            runs = [run for cell in group.overrides for run in plan.runs(cell)]
            if not (todo := [run for run in runs if run not in store.outcomes]):
                continue
            with shown.paused():
                parallel = fitted_runs(group, len(runs), max_batch, budget)
                warm_up(plan, group, parallel, todo[0])
            for first in range(0, len(todo), parallel.size):
                batch = todo[first : first + parallel.size]
                with parallel:
                    store.add(batch, train_batch(plan, group, parallel, batch, report))
                report(0)
