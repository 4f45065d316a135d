"""Each seed's best policy so far, among those that were evaluated."""

import jax
import numpy as np

from purejaxppo.arrays import Arrays, filled, prefixed, under
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import as_key, derive
from purejaxppo.train.league import Match, keeps_up
from purejaxppo.train.scores import Score
from purejaxppo.types import Array


class BestPolicies:
    def __init__(self, parallel: ParallelRuns, seeds: range, arrays: Arrays) -> None:
        """`arrays` are those of a checkpoint, with a row for each seed."""
        self._parallel, self._seeds, self.arrays = parallel, np.array(seeds, np.int32), arrays

    @property
    def policies(self) -> Arrays:
        return under("policy", self.arrays)

    def offer(self, score: Score, policies: Arrays, update: int) -> None:
        """A tie goes to the later policy, as it has had more training."""
        better = self._is_better(score, policies, update)

        def chosen(name: str, new: np.ndarray) -> np.ndarray:
            old = self.arrays.get(name, new)
            rows = better.reshape(-1, *[1] * (new.ndim - 1))
            return np.where(rows, new, old if old.shape == new.shape else new)

        offered = {"score": score.mean, "lowest": score.lowest, "broken": score.broken}
        offered |= prefixed("policy", policies)
        self.arrays = {name: chosen(name, x) for name, x in offered.items()}

    def _is_better(self, score: Score, policies: Arrays, update: int) -> np.ndarray:
        if "score" not in self.arrays:
            return np.ones(len(self._seeds), bool)
        evaluator, own = self._parallel.evaluator, self.arrays
        if evaluator.needs_matches(np.append(score.mean, own["score"])):
            both = (policies, policies | self.policies)
            new, old = (filled(self._parallel.policy_like, x) for x in both)
            each = evaluator.collector.jit(_each_keeps_up, static_argnums=0)
            return np.asarray(each(evaluator.match, new, old, self._seeds, update))
        best = Score(own["score"], own.get("lowest", score.lowest), own.get("broken", 0))
        return np.asarray(score.among(best.lowest) >= best.among(score.lowest))


def _each_keeps_up(match: Match, new: Policy, old: Policy, seeds: Array, update: Array) -> Array:
    def one(own: tuple[Policy, Policy, Array]) -> Array:
        return keeps_up(match, *own[:2], derive(as_key(jax.random.key(own[2])), update))

    return match.collector.map(one, (new, old, seeds))
