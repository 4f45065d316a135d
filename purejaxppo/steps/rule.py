"""What an update rule is, and what it is given."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from purejaxppo.steps.minibatches import Minibatches
from purejaxppo.steps.objective import Objective
from purejaxppo.types import Array, Batch, Outputs, PyTree, Scalars


@dataclasses.dataclass(frozen=True)
class Context:
    """The loop's services for one update."""

    key: Array
    settings: Scalars  # the continuous settings that are on
    anneal: Array  # the share of the learning rate that `anneal_lr` leaves
    minibatches: Minibatches  # (key, batch) -> one epoch's minibatches
    reestimate: Callable[[PyTree], Batch]  # the batch, with the values and advantages of `params`
    objective: Objective

    @property
    def lr(self) -> Array:
        return self.settings["lr"] * self.anneal

    def outputs(self, params: PyTree, batch: Batch) -> Outputs:
        return self.objective.outputs(params, batch)

    def loss(self, params: PyTree, batch: Batch, key: Array) -> tuple[Array, Scalars]:
        """PPO's whole loss, and its metrics."""
        terms = self.objective.terms(params, batch, key)
        return terms.total, terms.metrics


class UpdateRule(NamedTuple):
    """`init(params) -> state` and `update(params, state, batch, context)`.

    `update` returns the new parameters, the new state and a dict of scalar metrics.
    """

    init: Callable[[PyTree], PyTree]
    update: Callable[[PyTree, PyTree, Batch, Context], tuple[PyTree, PyTree, Scalars]]
