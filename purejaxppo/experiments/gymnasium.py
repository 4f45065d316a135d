"""`GymnasiumRuns`: runs whose experience comes from simulators, each run's from its own."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from purejaxppo.envs.gymnasium import SimulatorError
from purejaxppo.envs.gymnasium.simulators import Simulators
from purejaxppo.envs.gymnasium.task import GymnasiumTask
from purejaxppo.experiments import memory
from purejaxppo.experiments.logs.rows import with_same_names
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.train import gymnasium
from purejaxppo.train.evaluation import DEFAULT_MAX_STEPS
from purejaxppo.train.evaluator import Evaluator
from purejaxppo.train.learner import Learner
from purejaxppo.train.state import State
from purejaxppo.types import Evaluation, Metrics, PyTree, Scalars


def parallel_runs(learner: Learner, evaluator: Evaluator, size: int, *more: Any) -> ParallelRuns:
    """Of the kind that the learner's environment needs."""
    kind = GymnasiumRuns if isinstance(learner.task, GymnasiumTask) else ParallelRuns
    return kind(learner, evaluator, size, *more)


class GymnasiumRuns(ParallelRuns):
    """Simulators open at the first update, and again if a run's environment parameters change."""

    longest_chunk = 1  # each may bring new names in `info`
    keeps_episodes = False

    def __init__(self, learner: Learner, evaluator: Evaluator, size: int, *more: Any) -> None:
        super().__init__(learner, evaluator, size, *more)
        assert isinstance(learner.task, GymnasiumTask)
        self._task, self._is_new = learner.task, False
        if jax.process_count() > 1:
            raise ValueError("A Gymnasium environment trains on one host, not on several.")
        if self._task.source.is_ready and size > 1:
            raise ValueError(
                "A vector environment serves one seed at a time. For several, give a function "
                "that makes one environment."
            )
        self._open: dict[int, tuple[contextlib.ExitStack, Simulators, Scalars]] = {}

    def memory(self, evaluating: bool) -> int:
        """An estimate, as the update is compiled only once the first rollout shows its `info`."""
        return self.least_memory() + self.width * memory.around_simulators(self.learner, self.like)

    def init(self, seeds: Sequence[int], *args: Any, **keywords: Any) -> State:
        """Other runs, which get other simulators."""
        self.close()
        return super().init(seeds, *args, **keywords)

    def advance(self, state: State, count: int) -> tuple[State, Metrics]:
        """One update, and its metrics as [runs, 1]."""
        assert count == 1
        made = int(self._fetched(state.update)[0])
        state, *acting = self._begin(state)
        with _as_failure() if made else contextlib.nullcontext():
            records = [self._record(*x) for x in enumerate(self._apart(acting))]
        record = gymnasium.together(self._task, records)
        # A resumed run has passed this check.
        self._is_new = self._is_new or not made
        steps = (made + 1) * self.learner.cfg.num_steps
        longest = self._task.limit({}) or DEFAULT_MAX_STEPS
        if self._is_new and (record.after.finished.any() or steps > longest):
            self._task.check_expected()
        state, metrics = self._learn((state, self._padded(record)))
        return state, jax.tree.map(lambda x: x[:, None], self._fetched(metrics))

    def evaluate(self, state: State) -> Evaluation:
        with _as_failure():
            each = with_same_names([self.evaluator(one) for one in self._apart(state)])
        return jax.tree.map(lambda *x: np.stack(x), *each)

    def close(self, error: BaseException | None = None) -> None:
        with contextlib.ExitStack() as closing:
            while self._open:
                stack = self._open.popitem()[1][0]
                closing.callback(stack.__exit__, type(error) if error else None, error, None)

    def _record(self, run: int, acting: list) -> gymnasium.Record:
        key, policy, carry = acting
        cfg, params = self.learner.cfg, policy.env_params
        if run in self._open and self._open[run][2] != params:
            self._open.pop(run)[0].close()
        if run not in self._open:
            stack = contextlib.ExitStack()
            simulators = stack.enter_context(self._task.opened(cfg.num_envs, params))
            self._open[run] = stack, simulators, params
            simulators.reset(gymnasium.seed_of(key), self._deadline())
        return gymnasium.record(self._open[run][1], policy, key, carry, cfg.num_steps)

    def _deadline(self) -> np.ndarray | None:
        """Where `stagger_starts` cuts the first episodes."""
        cfg, limit = self.learner.cfg, self._task.limit({})
        if not (cfg.stagger_starts and limit):
            return None
        return np.ceil(np.arange(1, cfg.num_envs + 1) / cfg.num_envs * limit)

    @functools.cached_property
    def _begin(self) -> Any:
        def begin(state: State) -> tuple:
            state, key = state.with_next_key()
            policy = self.learner.kernels.acting(self.learner.in_training(state))
            return state, jax.random.key_data(key), policy, state.carry["actor"]

        return self._jitted("begin", begin, (self._states, *[self._others] * 3))

    @functools.cached_property
    def _learn(self) -> Any:
        def learn(given: tuple[State, gymnasium.Record]) -> tuple[State, Metrics]:
            return self.learner.update(*self.learner.from_record(*given))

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
