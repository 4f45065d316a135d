"""The host's loop, for a run and for a batch of a sweep: updates in chunks, and checkpoints."""

import abc
import contextlib
import time
from collections.abc import Iterator

from purejaxppo.envs.host import SimulatorError
from purejaxppo.experiments import hosts
from purejaxppo.experiments.chunking import ChunkSizer, is_due
from purejaxppo.experiments.interrupts import deferred
from purejaxppo.experiments.logs.rows import Columns, as_columns, evaluation_columns
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.train.state import State
from purejaxppo.types import Evaluation, Metrics

_CHECKPOINT_SECONDS = 50.0  # which leaves time to write it, so that a kill loses under a minute


class Loop(abc.ABC):
    """A subclass says what becomes of each chunk's figures, and where a checkpoint goes."""

    def __init__(self, parallel: ParallelRuns, state: State, done: int) -> None:
        self.parallel, self.state, self.done = parallel, state, done  # `done` counts updates
        self.cfg = parallel.learner.cfg
        self.evaluation: Evaluation | None = None  # of `state`, if it has had one
        self.failure: Exception | None = None  # which is raised once all is saved
        self.interrupted = False  # by a signal or a failure, in any process
        self.saved_at = time.monotonic()

    @abc.abstractmethod
    def report(self, metrics: Metrics, columns: Columns, seconds: float) -> bool:
        """Hears of a chunk, each array [runs, updates], and returns whether to stop."""

    @abc.abstractmethod
    def write_checkpoint(self) -> None:
        """Of all that is needed to go on from `done` updates."""

    @contextlib.contextmanager
    def trained(self, every: int | None = None) -> Iterator[None]:
        """Trains, with a checkpoint at `every` so many updates, or else by the clock.

        The block follows however training ended. Only after it does a signal or a failure act.
        """
        with deferred() as signals, self.parallel:
            self._train(every, signals)
            yield
            self.parallel.close(self.failure)
            self.interrupted = bool(hosts.highest(any([self.failure, signals]))[0])
        if self.failure:
            raise self.failure

    def save(self) -> None:
        if self.done:
            with deferred(always=True):  # Orbax's threads would each print a traceback
                self.write_checkpoint()
        self.saved_at = time.monotonic()

    def evaluate(self) -> Evaluation:
        if self.evaluation is None:
            self.evaluation = self.parallel.evaluate(self.state)
        return self.evaluation

    @property
    def finished(self) -> bool:
        return self.done >= self.cfg.num_updates

    def _train(self, every: int | None, signals: list[int]) -> None:
        cfg, stop = self.cfg, 0.0
        chunks = ChunkSizer(cfg.num_updates, self.parallel.longest_chunk, cfg.eval_every, every)
        while not (self.finished or stop):
            count, began = chunks.count(self.done), time.monotonic()
            try:
                self.state, metrics = self.parallel.advance(self.state, count)
            except (SimulatorError, ValueError) as error:
                self.failure = error
                return
            self.done, self.evaluation = self.done + count, None
            seconds = time.monotonic() - began
            asked = self.report(metrics, self._columns(metrics), seconds)
            due = time.monotonic() + seconds > self.saved_at + _CHECKPOINT_SECONDS
            # Each process has its own clock and signals, but all must decide alike.
            wishes = any([asked, self.failure, signals]), every is None and due, seconds
            stop, overdue, seconds = hosts.highest(*wishes)
            chunks.took(count, seconds)
            if (overdue or is_due(self.done, every)) and not (self.finished or stop):
                self.save()

    def _columns(self, metrics: Metrics) -> Columns:
        """With the evaluation that is due."""
        if not self.cfg.eval_every:
            return as_columns(metrics)
        if is_due(self.done, self.cfg.eval_every):
            try:
                self.evaluate()
            except SimulatorError as error:
                self.failure = error
        shape, names = metrics.diverged.shape, metrics.episode_info_sum
        return as_columns(metrics) | evaluation_columns(shape, self.evaluation, names)
