"""`SteppedRuns`: runs whose collector does not compile, and so steps between compiled programs."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from purejaxppo.envs.host import SimulatorError
from purejaxppo.experiments import memory
from purejaxppo.experiments.logs.rows import with_same_names
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.train.collectors.recorder import Recorder
from purejaxppo.train.learner import Learner
from purejaxppo.train.state import State
from purejaxppo.types import Evaluation, Metrics, PyTree


def runs_for(learner: Learner) -> type[ParallelRuns]:
    return ParallelRuns if learner.collector.compiles else SteppedRuns


class SteppedRuns(ParallelRuns):
    longest_chunk = 1  # each may bring new names in `info`
    largest_batch = 1  # Python steps one run at a time anyway
    keeps_episodes = False

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._recorder = Recorder(self.learner.collector, self.size)

    def memory(self, evaluating: bool) -> int:
        """An estimate, as the update is compiled only once the first rollout shows its `info`."""
        return self.least_memory() + self.width * memory.around_simulators(self.learner, self.like)

    def init(self, seeds: Sequence[int], *args: Any, **keywords: Any) -> State:
        """Other runs, which get other simulators."""
        self.close()
        return super().init(seeds, *args, **keywords)

    def advance(self, state: State, count: int) -> tuple[State, Metrics]:
        """One update, and its metrics as [runs, 1]."""
        made, each = int(self._fetched(state.update)[0]), self._apart(self._begin(state))
        with _as_failure() if made else contextlib.nullcontext():
            runs = [self._recorder.take(run, *given) for run, given in enumerate(each)]
        state, metrics = self._learn((state, self._padded(self._recorder.together(runs, made))))
        return state, jax.tree.map(lambda x: x[:, None], self._fetched(metrics))

    def evaluate(self, state: State) -> Evaluation:
        with _as_failure():
            each = with_same_names([self.evaluator(one) for one in self._apart(state)])
        return jax.tree.map(lambda *x: np.stack(x), *each)

    def close(self, error: BaseException | None = None) -> None:
        self._recorder.close(error)

    @functools.cached_property
    def _begin(self) -> Any:
        learner = self.learner

        def begin(state: State) -> tuple:
            # A program over several devices cannot pack the weights that the native kernels read.
            acting = learner.acting if learner.cfg.num_devices == 1 else learner.in_training
            state, key, actor = learner.collector.begin(state, acting(state))
            return jax.random.key_data(key), actor, state.episodes.memory, state.env_params

        return self._jitted("begin", begin, self._others)

    @functools.cached_property
    def _learn(self) -> Any:
        def learn(given: tuple[State, PyTree]) -> tuple[State, Metrics]:
            state = given[0].replace(episodes=given[0].episodes.replace(taken=given[1]))
            return self.learner.update(*self.learner.collect(state))

        return self._jitted("learn", learn, (self._states, self._others))

    def _apart(self, tree: PyTree) -> list[PyTree]:
        fetched = self._fetched(tree)
        return [jax.tree.map(lambda x, run=run: x[run], fetched) for run in range(self.size)]


@contextlib.contextmanager
def _as_failure() -> Iterator[None]:
    """Simulators that cannot be built any more must not cost what the run has learned."""
    try:
        yield
    except ValueError as error:
        raise SimulatorError(error) from error
