"""Training a group's runs, as many at a time as suits the devices."""

from collections.abc import Callable, Sequence
from time import monotonic

import jax
import numpy as np

from purejaxppo.envs.gymnasium.task import GymnasiumTask
from purejaxppo.experiments import memory
from purejaxppo.experiments.chunking import ChunkSizer, is_due
from purejaxppo.experiments.gymnasium import parallel_runs
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.experiments.saving.arrays import Arrays, prefixed
from purejaxppo.experiments.sweeps.groups import Group
from purejaxppo.experiments.sweeps.plan import Plan
from purejaxppo.train.scores import Score
from purejaxppo.train.state import State
from purejaxppo.viz import POINTS

# A core gains nothing from more runs at once, and a kill loses less of small batches.
_WIDEST_ON_A_CORE = 8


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
) -> Arrays:
    """Each run's outcome and policy. `report` hears of the steps of each chunk."""
    cfg, state = group.learner.cfg, _started(plan, group, parallel, runs)
    points = min(POINTS, cfg.num_updates)
    sums, counts = np.zeros((2, points, parallel.size))
    steps = np.zeros(points, np.int64)

    chunks, done = ChunkSizer(cfg.num_updates, cfg.eval_every), 0
    while done < cfg.num_updates:
        count, began = chunks.count(done), monotonic()
        state, metrics = parallel.advance(state, count)
        chunks.took(count, monotonic() - began)
        updates, done = np.arange(done, done + count), done + count
        point = updates * points // cfg.num_updates
        np.maximum.at(steps, point, (updates + 1) * cfg.steps_per_update)
        if cfg.eval_every is None:
            total = metrics.episode_info_sum[cfg.score] if cfg.score else metrics.episode_return_sum
            np.add.at(sums, point, total.T)
            np.add.at(counts, point, metrics.episode_count.T)
        elif is_due(done, cfg.eval_every):
            sums[point[-1]] += Score.of(parallel.evaluate(state), cfg.score).mean
            counts[point[-1]] += 1
        report(count * cfg.steps_per_update * len(runs))

    score = Score.of(parallel.evaluate(state), cfg.score)
    outcome: Arrays = {
        "score": score.mean,
        "lowest": score.lowest,
        "broken": score.broken,
        "diverged": metrics.diverged[:, -1],
        "curve": (sums / np.where(counts, counts, np.nan)).T.astype(np.float32),
        "steps": np.tile(steps, (parallel.size, 1)),
    } | prefixed("policy", parallel.policies(state))
    return {name: x[: len(runs)] for name, x in outcome.items()}


def _started(plan: Plan, group: Group, parallel: ParallelRuns, runs: Sequence[int]) -> State:
    each = len(plan.seeds)
    seeds, cells = [plan.seeds[run % each] for run in runs], [run // each for run in runs]
    return parallel.init(seeds, group.stacked(cells))


def _least(group: Group) -> int:
    return memory.least_needed(group.learner, group.like)
