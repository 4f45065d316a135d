"""A run's loop: progress, logs, callbacks, the best policy and the last evaluation."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np

from purejaxppo.experiments import hosts
from purejaxppo.experiments.interrupts import deferred
from purejaxppo.experiments.logs.rows import Columns
from purejaxppo.experiments.loop import Loop
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.experiments.runs.recorder import Recorder
from purejaxppo.experiments.runs.result import Result, joined
from purejaxppo.experiments.saving.folder import Manifest, way_to_resume
from purejaxppo.progress import Progress, count_of
from purejaxppo.train.scores import Score
from purejaxppo.train.state import State
from purejaxppo.types import Evaluation, Metrics

Callback = Callable[[State, Metrics], object]
_SHOWN_EPISODES = 16


class RunLoop(Loop):
    def __init__(
        self,
        parallel: ParallelRuns,
        state: State,
        done: int,
        manifest: Manifest,
        folder: Path | None,
        recorder: Recorder | None,  # in the process that writes
        progress: Progress,
        callbacks: Sequence[Callback],
        keep_metrics: bool,
    ) -> None:
        super().__init__(parallel, state, done)
        self._manifest, self._folder, self._recorder = manifest, folder, recorder
        self._progress, self._callbacks, self._keep_metrics = progress, callbacks, keep_metrics
        self._size = self.cfg.steps_per_update * parallel.size
        self._metrics: list[Metrics] = []
        self._evals: list[Evaluation] = []
        self._shown = {"training return": "unknown"}

    def run(self) -> Result:
        self._progress.start(self.done * self._size, self.cfg.num_updates * self._size)
        with contextlib.closing(self._progress), self.trained(self._manifest.checkpoint_every):
            self._progress.close()
            self.save()
            diverged = [self._manifest.seed + int(x) for x in self.parallel.diverged(self.state)]
            if self.done or not self.failure:
                self._say_how_it_ended(diverged)
        # The user's own simulator may be a machine, which must not move unasked.
        may_play = self.cfg.eval_every or not self.parallel.learner.task.is_own_simulator
        is_due = may_play and not self.interrupted
        if is_due and (self._folder or hosts.highest(self._progress.shown)[0]):
            # The run is saved, so Ctrl-C may act at once, unless other processes would wait.
            with deferred() if jax.process_count() > 1 else contextlib.nullcontext():
                self._end_with_an_evaluation()
        history = joined(self._metrics), joined(self._evals)
        played = (lambda: joined([self.evaluate()])) if may_play else (lambda: None)
        run = self.cfg, self._folder, self.done, diverged
        return Result(*run, *history, self.parallel, self.state, played)

    def report(self, metrics: Metrics, columns: Columns, seconds: float) -> bool:
        count = metrics.diverged.shape[1]
        # A quick run is one chunk, whose first episodes say nothing of where it stands.
        episodes, returns = (
            x.sum(0)[::-1].cumsum() for x in (metrics.episode_count, metrics.episode_return_sum)
        )
        if episodes[-1]:
            enough = min(episodes.searchsorted(_SHOWN_EPISODES), count - 1)
            self._shown["training return"] = f"{returns[enough] / episodes[enough]:,.5g}"
        if self._keep_metrics:
            self._metrics.append(metrics)
        if self.evaluation is not None:
            self._offer_as_best(self.evaluation)
            name = f"{self.cfg.score or 'return'} with {self.parallel.scoring.words}"
            self._shown[f"evaluation {name}"] = self._as_text(self.evaluation)
            if self._keep_metrics:
                self._evals.append(jax.tree.map(lambda x: x[:, None], self.evaluation))
        with hosts.together():
            if self._recorder:
                updates = np.arange(self.done - count, self.done, dtype=np.int64) + 1
                steps = updates * self.cfg.steps_per_update
                self._recorder.log(steps, columns, count * self._size / seconds)
        self._progress.update(self.done * self._size, ", ".join(map(" ".join, self._shown.items())))
        return self._ask_callbacks(metrics) or bool(metrics.diverged[:, -1].all())

    def write_checkpoint(self) -> None:
        if self._folder is None:
            return
        arrays = self.parallel.saved(self.state), self.parallel.policies(self.state)
        with hosts.together():
            if self._recorder:
                self._recorder.save(self.done, *arrays)

    def _offer_as_best(self, evaluation: Evaluation) -> None:
        policies = self.parallel.policies(self.state) if self._folder else {}
        if self._recorder:
            self._recorder.best.offer(Score.of(evaluation, self.cfg.score), policies, self.done)

    def _end_with_an_evaluation(self) -> None:
        is_new, evaluation = self.evaluation is None, self.evaluate()
        if is_new and self.cfg.eval_every and self.done % self.cfg.eval_every:
            self._offer_as_best(evaluation)
        score, scoring = Score.of(evaluation, self.cfg.score), self.parallel.scoring
        with hosts.together():
            if self._recorder:
                self._recorder.finish(self.done, score, scoring)
        each = f" for each of {self.parallel.size:,} seeds" * (self.parallel.size > 1)
        self._progress.say(
            f"Evaluation: {self.cfg.score or 'return'} {self._as_text(evaluation)} over "
            f"{count_of(self.cfg.eval_episodes, 'episode')}{each}, with {scoring.words}."
        )

    def _as_text(self, evaluation: Evaluation) -> str:
        broken = f" ({count:,} broken)" if (count := evaluation.broken.sum()) else ""
        return f"{Score.of(evaluation, self.cfg.score).mean.mean():,.5g}{broken}"

    def _ask_callbacks(self, metrics: Metrics) -> bool:
        """Whether to stop. An error in a callback stops the run too, and is raised once saved."""
        if not self._callbacks:
            return False
        state, metrics = self.parallel.for_user(self.state)[0], joined([metrics])
        try:
            answers = [np.asarray(callback(state, metrics)) for callback in self._callbacks]
        except Exception as error:
            self.failure = error
            return True
        return any(answer.dtype == bool and answer.all() for answer in answers)

    def _say_how_it_ended(self, diverged: list[int]) -> None:
        steps = (
            f"{self.done * self.cfg.steps_per_update:,} steps{' a seed' * (self.parallel.size > 1)}"
        )
        text = f"{'Finished' if self.finished else 'Stopped'} at {steps}."
        if self._folder:
            text += f" Saved in {self._folder}."
            if not self.finished and len(diverged) < self.parallel.size:
                text += f" To go on: {way_to_resume(self._folder, self._manifest.own_parts)}"
        self._progress.say(text)
