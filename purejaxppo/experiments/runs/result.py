"""What `run` and `resume` return."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from purejaxppo.config.config import Config
from purejaxppo.experiments.cache import compilation_cache_on
from purejaxppo.experiments.logs.rows import with_same_names
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.networks.policy import Policy
from purejaxppo.train.state import State
from purejaxppo.types import Evaluation, Metrics, PyTree


@dataclasses.dataclass(repr=False)
class Result:
    """What `run` and `resume` return. With several seeds, every array has a first axis of them.

    Attributes:
        config: the run's settings.
        folder: where it is saved, or None.
        updates: so far. They are fewer than `config.num_updates` if the run was stopped.
        diverged_seeds: the seeds whose training broke.
        metrics: of the updates that this call made, or None without `keep_metrics`.
        evals: the evaluations of `eval_every`, or None.
    """

    config: Config
    folder: Path | None
    updates: int
    diverged_seeds: list[int]
    metrics: Metrics | None
    evals: Evaluation | None
    _parallel: ParallelRuns
    _state: State
    _evaluate: Callable[[], Evaluation | None]

    @functools.cached_property
    def evaluation(self) -> Evaluation | None:
        """That of the trained policy. Your own simulator has one only with `eval_every`."""
        with compilation_cache_on():
            return self._evaluate()

    @property
    def state(self) -> State:
        """All that `learner.step` needs to go on."""
        return self._both[0]

    @property
    def policy(self) -> Policy:
        """The trained policy."""
        return self._both[1]

    @functools.cached_property
    def _both(self) -> tuple[State, Policy]:
        with compilation_cache_on():
            return self._parallel.for_user(self._state)

    def __repr__(self) -> str:
        steps = self.updates * self.config.steps_per_update
        saved = "" if self.folder is None else f", folder={str(self.folder)!r}"
        return f"Result(seeds={self._parallel.size}, steps={steps:,}{saved})"


def joined(chunks: list[PyTree]) -> PyTree:
    """Chunks of [seeds, updates, ...] end to end, and without the first axis for one seed."""

    def join(*parts: np.ndarray) -> np.ndarray:
        whole = np.concatenate(parts, axis=1)
        return whole[0] if len(whole) == 1 else whole

    return jax.tree.map(join, *with_same_names(chunks)) if chunks else None
