"""`Recorder`: all that a run writes to its folder as it goes."""

import contextlib
from pathlib import Path

import numpy as np

from purejaxppo.config.files import as_data
from purejaxppo.experiments.logs.events import Events
from purejaxppo.experiments.logs.rows import Columns, at_end
from purejaxppo.experiments.logs.table import Table
from purejaxppo.experiments.logs.wandb import Wandb
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.experiments.saving import checkpoints
from purejaxppo.experiments.saving.arrays import Arrays, prefixed, under
from purejaxppo.experiments.saving.checkpoints import Checkpoint
from purejaxppo.experiments.saving.folder import BEST_POLICY, EVENTS, METRICS, POLICY, Manifest
from purejaxppo.experiments.saving.policies import write_policies
from purejaxppo.train.scores import Score


class Recorder:
    def __init__(
        self,
        stack: contextlib.ExitStack,
        folder: Path,
        parallel: ParallelRuns,
        manifest: Manifest,
        last: Checkpoint | None,
    ) -> None:
        """Logs go on from the `last` checkpoint, whatever they held beyond it."""
        self._folder, self._learner, self._seeds = folder, parallel.learner, manifest.seed_numbers
        cfg = self._learner.cfg
        self._saved = last.update if last else 0
        self._best = under("best", last.arrays) if last else {}
        step = self._saved * cfg.steps_per_update
        self._boards: list[Events | Wandb] = []
        if manifest.wandb:
            self._boards.append(Wandb(stack, folder, cfg, self._seeds, manifest.wandb))
        self._boards.append(Events(folder / EVENTS, self._seeds, step))
        self._table = Table(folder / METRICS, self._seeds, self._saved, step)

    def log(self, steps: np.ndarray, columns: Columns, speed: float) -> None:
        self._table.write(steps, columns)  # with no timings, so that it can be reproduced
        timed = columns | {"speed": at_end((len(self._seeds), len(steps)), speed)}
        for board in self._boards:
            board.write(steps, timed)

    def keep_if_best(self, score: Score, policies: Arrays) -> None:
        """For each seed. Of equal scores the later wins, as it has had more training."""
        own = self._best.get("score", np.full_like(score.mean, -np.inf))
        best = Score(own, self._best.get("lowest", score.lowest), self._best.get("broken", 0))
        better = score.among(best.lowest) >= best.among(score.lowest)

        def chosen(name: str, new: np.ndarray) -> np.ndarray:
            old = self._best.get(name, new)
            rows = better.reshape(-1, *[1] * (new.ndim - 1))
            return np.where(rows, new, old if old.shape == new.shape else new)

        offered = {"score": score.mean, "lowest": score.lowest, "broken": score.broken}
        offered |= prefixed("policy", policies)
        self._best = {name: chosen(name, x) for name, x in offered.items()}

    def save(self, update: int, state: Arrays, policies: Arrays) -> None:
        """A checkpoint comes last, so that no log or policy is ever behind it.

        But the first comes before the policies, which `resume` refuses to train over without one.
        """
        self._table.sync()
        if not self._saved:
            self._checkpoint(update, state)
        for name, arrays in ((POLICY, policies), (BEST_POLICY, under("policy", self._best))):
            if arrays:
                structure = self._learner.cfg, self._learner.model, self._learner.origin
                write_policies(self._folder / name, *structure, self._seeds, arrays)
        self._checkpoint(update, state)

    def _checkpoint(self, update: int, state: Arrays) -> None:
        if update > self._saved:
            arrays = prefixed("state", state) | prefixed("best", self._best)
            checkpoints.save(self._folder, Checkpoint(update, as_data(self._learner.cfg), arrays))
            self._saved = update
