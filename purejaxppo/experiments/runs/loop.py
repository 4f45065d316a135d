"""The host's loop: a chunk of updates, then logs, callbacks and perhaps a checkpoint."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np

from purejaxppo.envs.gymnasium import SimulatorError
from purejaxppo.experiments import hosts
from purejaxppo.experiments.chunking import ChunkSizer, is_due
from purejaxppo.experiments.logs.rows import as_columns, evaluation_columns
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.experiments.progress import Progress
from purejaxppo.experiments.runs.interrupts import deferred
from purejaxppo.experiments.runs.recorder import Recorder
from purejaxppo.experiments.runs.result import Result, joined
from purejaxppo.experiments.saving.folder import Manifest, way_to_resume
from purejaxppo.train.scores import Score
from purejaxppo.train.state import State
from purejaxppo.types import Evaluation, Metrics

Callback = Callable[[State, Metrics], object]

_CHECKPOINT_SECONDS = 60.0  # unless `checkpoint_every` counts updates


@dataclasses.dataclass
class Loop:
    parallel: ParallelRuns
    state: State
    done: int  # updates
    manifest: Manifest
    folder: Path | None
    recorder: Recorder | None  # in the process that writes
    progress: Progress
    callbacks: Sequence[Callback]
    keep_metrics: bool

    def __post_init__(self) -> None:
        self._cfg = self.parallel.learner.cfg
        self._metrics: list[Metrics] = []
        self._evals: list[Evaluation] = []
        self._shown = {"return": "unknown"}
        self._failure: Exception | None = None

    def run(self) -> Result:
        with deferred() as signals, self.parallel:
            size = self._cfg.steps_per_update * self.parallel.size
            with self.progress.start(self.done * size, self._cfg.num_updates * size):
                self._train(signals)
            self._save()
            diverged = [self.manifest.seed + int(row) for row in self.parallel.diverged(self.state)]
            self._say_how_it_ended(diverged)
            self.parallel.close(self._failure)
        if self._failure:
            raise self._failure
        history = joined(self._metrics), joined(self._evals)
        return Result(
            self._cfg, self.folder, self.done, diverged, *history, self.parallel, self.state
        )

    def _train(self, signals: list[int]) -> None:
        cfg, every = self._cfg, self.manifest.checkpoint_every
        chunks, saved_at = ChunkSizer(cfg.num_updates, cfg.eval_every, every), time.monotonic()
        stop: float = False
        while self.done < cfg.num_updates and not stop:
            count, began = chunks.count(self.done), time.monotonic()
            try:
                self.state, metrics = self.parallel.advance(self.state, count)
            except SimulatorError as error:  # which is raised once the run is saved
                self._failure = error
                return
            self.done, seconds = self.done + count, time.monotonic() - began
            self._report(metrics, count, seconds)

            asked = self._ask_callbacks(metrics)
            stop = any([asked, self._failure, signals, metrics.diverged[:, -1].all()])
            overdue: float = every is None and began > saved_at + _CHECKPOINT_SECONDS
            # Each process has its own clock and signals, but all must decide alike.
            stop, overdue, seconds = hosts.highest(stop, overdue, seconds)
            chunks.took(count, seconds)
            if (overdue or is_due(self.done, every)) and self.done < cfg.num_updates and not stop:
                self._save()
                saved_at = time.monotonic()

    def _report(self, metrics: Metrics, count: int, seconds: float) -> None:
        cfg, columns = self._cfg, as_columns(metrics)
        if episodes := metrics.episode_count.sum():
            self._shown["return"] = f"{metrics.episode_return_sum.sum() / episodes:,.5g}"
        if self.keep_metrics:
            self._metrics.append(metrics)
        if cfg.eval_every:
            evaluation = self._evaluate() if is_due(self.done, cfg.eval_every) else None
            columns |= evaluation_columns(
                (self.parallel.size, count), evaluation, metrics.episode_info_sum
            )

        size = cfg.steps_per_update * self.parallel.size
        with hosts.together():
            if self.recorder:
                updates = np.arange(self.done - count, self.done, dtype=np.int64) + 1
                self.recorder.log(updates * cfg.steps_per_update, columns, count * size / seconds)
        self.progress.update(self.done * size, ", ".join(map(" ".join, self._shown.items())))

    def _evaluate(self) -> Evaluation | None:
        try:
            evaluation = self.parallel.evaluate(self.state)
        except SimulatorError as error:
            self._failure = error
            return None
        score = Score.of(evaluation, self._cfg.score)
        broken = f" ({count:,} broken)" if (count := evaluation.broken.sum()) else ""
        name = self._cfg.score or "return"
        self._shown[f"evaluation {name}"] = f"{score.mean.mean():,.5g}{broken}"
        if self.keep_metrics:
            self._evals.append(jax.tree.map(lambda x: x[:, None], evaluation))
        policies = self.parallel.policies(self.state) if self.folder else {}
        if self.recorder:
            self.recorder.keep_if_best(score, policies)
        return evaluation

    def _ask_callbacks(self, metrics: Metrics) -> bool:
        """Whether to stop. An error in a callback stops the run too, and is raised once saved."""
        if not self.callbacks:
            return False
        state, metrics = self.parallel.for_user(self.state)[0], joined([metrics])
        try:
            answers = [np.asarray(callback(state, metrics)) for callback in self.callbacks]
        except Exception as error:
            self._failure = error
            return True
        return any(answer.dtype == bool and answer.all() for answer in answers)

    def _save(self) -> None:
        if self.folder is None or not self.done:
            return
        arrays = self.parallel.saved(self.state), self.parallel.policies(self.state)
        with hosts.together():
            if self.recorder:
                self.recorder.save(self.done, *arrays)

    def _say_how_it_ended(self, diverged: list[int]) -> None:
        cfg, finished = self._cfg, self.done >= self._cfg.num_updates
        steps = f"{self.done * cfg.steps_per_update:,} steps{' a seed' * (self.parallel.size > 1)}"
        text = f"{'Finished' if finished else 'Stopped'} at {steps}."
        if self.folder:
            text += f" Saved in {self.folder}."
            if not finished and len(diverged) < self.parallel.size:
                text += f" To go on: {way_to_resume(self.folder, self.manifest.own_parts)}"
        self.progress.say(text)
