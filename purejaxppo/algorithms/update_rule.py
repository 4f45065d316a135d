"""What an update rule is, and what it is given."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from purejaxppo.algorithms.loss import Objective
from purejaxppo.algorithms.minibatches import Minibatches
from purejaxppo.algorithms.optimizer import learning_rates
from purejaxppo.types import Array, Batch, Outputs, PyTree, Scalars


@dataclasses.dataclass(frozen=True)
class Context:
    """The loop's services for one update.

    Attributes:
        key: a key for this update.
        settings: the continuous settings that are on, by name.
        anneal: the share of the learning rate that `anneal_lr` leaves.
        minibatches: `(key, batch)` gives one epoch's minibatches, stacked for `lax.scan`.
        reestimate: `(params)` gives the batch with the values and advantages of those parameters.
        objective: `(params, batch, key)` gives PPO's loss in its parts.
    """

    key: Array
    settings: Scalars
    anneal: Array
    minibatches: Minibatches
    reestimate: Callable[[PyTree], Batch]
    objective: Objective

    @property
    def lr(self) -> Array:
        """The annealed learning rate."""
        return learning_rates(self.settings, self.anneal)["lr"]

    def outputs(self, params: PyTree, batch: Batch) -> Outputs:
        """Both networks on the batch or a minibatch."""
        return self.objective.outputs(params, batch)

    def loss(self, params: PyTree, batch: Batch, key: Array) -> tuple[Array, Scalars]:
        """PPO's whole loss, and its metrics."""
        loss = self.objective(params, batch, key)
        return loss.total, loss.metrics


class UpdateRule(NamedTuple):
    """`init(params) -> state` and `update(params, state, batch, context)`.

    `update` returns the new parameters, the new state and a dict of scalar metrics.
    """

    init: Callable[[PyTree], PyTree]
    update: Callable[[PyTree, PyTree, Batch, Context], tuple[PyTree, PyTree, Scalars]]
