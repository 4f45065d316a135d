"""Training a group's runs, as many at a time as suits the devices."""

from collections.abc import Callable, Sequence
from time import monotonic

import jax
import numpy as np

from purejaxppo.envs.gymnasium.task import GymnasiumTask
from purejaxppo.experiments import memory
from purejaxppo.experiments.chunking import ChunkSizer, is_due
from purejaxppo.experiments.gymnasium import parallel_runs
from purejaxppo.experiments.logs.rows import as_columns, at_end, curve_metric, evaluation_columns
from purejaxppo.experiments.logs.thinning import Thinned
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.experiments.saving.arrays import Arrays, prefixed
from purejaxppo.experiments.sweeps.groups import Group
from purejaxppo.experiments.sweeps.plan import Plan
from purejaxppo.train.scores import Score
from purejaxppo.train.state import State

# A core gains nothing from more runs at once, and a kill loses less of small batches.
_WIDEST_ON_A_CORE = 8
_CURVE = "curve"  # the evaluations' scores, among the metrics


def room(group: Group, budget: int | None) -> tuple[int, int]:
    """Over how many devices the runs can spread, and the bytes that each of those may use."""
    sharing = group.learner.cfg.num_devices
    devices = sharing if sharing > 1 else jax.local_device_count()
    free = memory.available(devices)
    if budget is not None:  # the devices of a CPU share one memory
        free = min(free, budget // devices if jax.default_backend() == "cpu" else budget)
    return devices // sharing, free


def check_one_fits(group: Group, budget: int | None) -> None:
    memory.check(_least(group), room(group, budget)[1])


def fitted_runs(group: Group, runs: int, max_batch: int | None, budget: int | None) -> ParallelRuns:
    """The first try comes from an estimate. XLA's analysis of that program has the last word."""
    devices, free = room(group, budget)
    fill = memory.ASSUMED if free == memory.UNKNOWN else free
    width = max(fill // (2 * _least(group)), 1)
    if max_batch is None and jax.default_backend() == "cpu":
        width = min(width, _WIDEST_ON_A_CORE)
    if isinstance(group.learner.task, GymnasiumTask):  # Python steps one run at a time anyway
        max_batch = 1
    while True:
        batches = -(-runs // min(width * devices, max_batch or runs))
        parallel = parallel_runs(group.learner, group.evaluator, -(-runs // batches), group.varying)
        need = parallel.memory(evaluating=True)
        if need <= fill or parallel.width == 1:
            memory.check(need, free)
            return parallel
        width = max(parallel.width * fill // need, 1)


def warm_up(plan: Plan, group: Group, parallel: ParallelRuns, run: int) -> None:
    """Compiles the small programs of a batch, which would otherwise count as training."""
    parallel.policies(_started(plan, group, parallel, [run]))


def train_batch(
    plan: Plan,
    group: Group,
    parallel: ParallelRuns,
    runs: Sequence[int],
    report: Callable[[int], None],
) -> tuple[list[str], Arrays]:
    """The metrics' names, and each run's outcome and policy. `report` hears of each chunk."""
    cfg, state = group.learner.cfg, _started(plan, group, parallel, runs)
    thinned = Thinned(cfg.num_updates)
    chunks, done = ChunkSizer(cfg.num_updates, cfg.eval_every), 0
    while done < cfg.num_updates:
        count, began = chunks.count(done), monotonic()
        state, metrics = parallel.advance(state, count)
        chunks.took(count, monotonic() - began)
        columns, shape = as_columns(metrics), (parallel.size, count)
        if cfg.eval_every:
            played = parallel.evaluate(state) if is_due(done + count, cfg.eval_every) else None
            columns |= evaluation_columns(shape, played, metrics.episode_info_sum)
            columns[_CURVE] = at_end(shape, played and Score.of(played, cfg.score).mean[:, None])
        thinned.add(done, columns)
        done += count
        report(count * cfg.steps_per_update * len(runs))

    means = thinned.means()
    curve = means.pop(_CURVE) if cfg.eval_every else means[curve_metric(cfg)]
    score = Score.of(parallel.evaluate(state), cfg.score)
    outcome: Arrays = {
        "score": score.mean,
        "lowest": score.lowest,
        "broken": score.broken,
        "diverged": metrics.diverged[:, -1],
        "curve": curve,
        "metrics": np.stack(list(means.values()), axis=1),
        "steps": np.tile(thinned.ends * cfg.steps_per_update, (parallel.size, 1)),
    } | prefixed("policy", parallel.policies(state))
    return list(means), {name: x[: len(runs)] for name, x in outcome.items()}


def _started(plan: Plan, group: Group, parallel: ParallelRuns, runs: Sequence[int]) -> State:
    each = len(plan.seeds)
    seeds, cells = [plan.seeds[run % each] for run in runs], [run // each for run in runs]
    return parallel.init(seeds, group.stacked(cells))


def _least(group: Group) -> int:
    return memory.least_needed(group.learner, group.like)
