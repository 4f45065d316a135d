"""Training one batch of a sweep's runs, from its start or from its checkpoint."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from purejaxppo.arrays import prefixed, under
from purejaxppo.experiments.logs.rows import Columns, at_end, curve_metric
from purejaxppo.experiments.logs.thinning import Thinned
from purejaxppo.experiments.loop import Loop
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.experiments.saving.checkpoints import Checkpoint
from purejaxppo.experiments.saving.restoring import restored
from purejaxppo.experiments.sweeps.groups import Group
from purejaxppo.experiments.sweeps.plan import Plan
from purejaxppo.experiments.sweeps.store import Store
from purejaxppo.train.scores import Score
from purejaxppo.train.state import State
from purejaxppo.types import Metrics

_CURVE = "curve"  # the evaluations' scores, among the metrics
_WORTH_A_CHECKPOINT = 10.0  # seconds of training, before an evaluation that may take long


def started(plan: Plan, group: Group, parallel: ParallelRuns, runs: Sequence[int]) -> State:
    each = len(plan.seeds)
    seeds, cells = [plan.seeds[run % each] for run in runs], [run // each for run in runs]
    return parallel.init(seeds, group.stacked(cells))


class BatchLoop(Loop):
    def __init__(
        self,
        store: Store,
        group: Group,
        parallel: ParallelRuns,
        runs: Sequence[int],
        last: Checkpoint | None,
        progress: Callable[[int], None],
    ) -> None:
        """`last` has a row for each run. `progress` hears of the steps that each chunk made."""
        state = started(store.plan, group, parallel, runs)
        if last:
            state = restored(parallel, state, under("state", last.arrays))
        super().__init__(parallel, state, last.update if last else 0)
        self._store, self._runs, self._progress = store, runs, progress
        self._thinned = Thinned(self.cfg.num_updates, under("curves", last.arrays) if last else {})

    def run(self) -> None:
        """Until the runs are among the store's finished ones, or a signal or a failure stops it."""
        with self.trained():
            if not self.finished or time.monotonic() > self.saved_at + _WORTH_A_CHECKPOINT:
                self.save()
            if self.finished and not self.failure:
                self._finish()

    def report(self, metrics: Metrics, columns: Columns, seconds: float) -> bool:
        shape = metrics.diverged.shape
        if self.cfg.eval_every:
            score = self.evaluation and Score.of(self.evaluation, self.cfg.score).mean[:, None]
            columns = columns | {_CURVE: at_end(shape, score)}
        self._thinned.add(
            self.done - shape[1], {k: x[: len(self._runs)] for k, x in columns.items()}
        )
        self._progress(shape[1] * self.cfg.steps_per_update * len(self._runs))
        return False

    def write_checkpoint(self) -> None:
        state = {name: x[: len(self._runs)] for name, x in self.parallel.saved(self.state).items()}
        arrays = prefixed("state", state) | prefixed("curves", self._thinned.sums)
        self._store.unfinished.save(self._store.plan, self._runs, self.done, arrays)

    def _finish(self) -> None:
        cfg, parallel, means = self.cfg, self.parallel, self._thinned.means()
        curve = means.pop(_CURVE) if cfg.eval_every else means[curve_metric(cfg)]
        score = Score.of(self.evaluate(), cfg.score)
        outcome = {
            "score": score.mean,
            "lowest": score.lowest,
            "broken": score.broken,
            "diverged": np.isin(np.arange(parallel.size), parallel.diverged(self.state)),
            "curve": curve,
            "metrics": np.stack(list(means.values()), axis=1),
            "steps": np.tile(self._thinned.ends * cfg.steps_per_update, (parallel.size, 1)),
        } | prefixed("policy", parallel.policies(self.state))
        arrays = {name: x[: len(self._runs)] for name, x in outcome.items()}
        self._store.add(self._runs, list(means), parallel.scoring, arrays)
