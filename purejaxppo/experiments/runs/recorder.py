"""`Recorder`: all that a run writes to its folder as it goes."""

import contextlib
from pathlib import Path

import numpy as np

from purejaxppo.arrays import Arrays, prefixed, under
from purejaxppo.config.files import as_data
from purejaxppo.experiments.logs.events import Events
from purejaxppo.experiments.logs.rows import Columns, at_end
from purejaxppo.experiments.logs.table import Table
from purejaxppo.experiments.logs.wandb import Wandb
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.experiments.runs.best import BestPolicies
from purejaxppo.experiments.saving import checkpoints
from purejaxppo.experiments.saving.checkpoints import Checkpoint
from purejaxppo.experiments.saving.folder import BEST_POLICY, EVENTS, METRICS, POLICY, Manifest
from purejaxppo.experiments.saving.scoring import Scoring, write_scores
from purejaxppo.networks.policy_files import write_policies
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
        self.best = BestPolicies(parallel, self._seeds, under("best", last.arrays) if last else {})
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

    def save(self, update: int, state: Arrays, policies: Arrays) -> None:
        """A checkpoint comes last, so that no log or policy is ever behind it.

        But the first comes before the policies, which `resume` refuses to train over without one.
        """
        self._table.sync()
        if not self._saved:
            self._checkpoint(update, state)
        self._write_policies(POLICY, policies)
        self._write_policies(BEST_POLICY, self.best.policies)
        self._checkpoint(update, state)

    def finish(self, update: int, score: Score, scoring: Scoring) -> None:
        """After the last evaluation. It enters no checkpoint, as a longer run would not have it."""
        self._write_policies(BEST_POLICY, self.best.policies)
        write_scores(self._folder, update * self._learner.cfg.steps_per_update, score, scoring)

    def _write_policies(self, name: str, arrays: Arrays) -> None:
        if arrays:
            structure = self._learner.cfg, self._learner.model, self._learner.env_spec
            write_policies(self._folder / name, *structure, self._seeds, arrays)

    def _checkpoint(self, update: int, state: Arrays) -> None:
        if update > self._saved:
            arrays = prefixed("state", state) | prefixed("best", self.best.arrays)
            checkpoints.save(self._folder, Checkpoint(update, as_data(self._learner.cfg), arrays))
            self._saved = update
