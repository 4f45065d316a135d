"""PPO's update: epochs of gradient steps on shuffled minibatches.

This has a twin in `kernels/cpp/epochs.h`. Before you edit it, read `kernels/twins.py`.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from purejaxppo.algorithms.kl_control import Epoch, limits_kl, stopping_early
from purejaxppo.algorithms.loss import Loss, Objective
from purejaxppo.algorithms.minibatches import take_minibatch
from purejaxppo.algorithms.optimizer import Optimizer, OptimizerState, learning_rates
from purejaxppo.algorithms.update_rule import Context
from purejaxppo.config.config import Config
from purejaxppo.maths.statistics import Totals
from purejaxppo.speed.bundle import scan
from purejaxppo.speed.keys import split, streams
from purejaxppo.trees import add_axis
from purejaxppo.types import Array, Batch, PyTree, Scalars


class TrainState(NamedTuple):
    """What passes from one gradient step to the next."""

    params: PyTree
    opt_state: OptimizerState
    stopped: Array  # by `target_kl`


class Plan(NamedTuple):
    """The minibatches of an update. A scan over it takes an epoch, and then a minibatch."""

    samples: Array  # indices, [epochs, minibatches, minibatch size]
    keys: Array  # for the loss, [epochs, minibatches]


@dataclasses.dataclass(frozen=True)
class PPO:
    """The default update rule. On a CPU, `kernels/ppo.py` runs `epochs` as one native call."""

    cfg: Config
    optimizer: Optimizer

    def init(self, params: PyTree) -> OptimizerState:
        """The first `rule_state`."""
        return self.optimizer.init(params)

    def update(
        self, params: PyTree, state: OptimizerState, batch: Batch, context: Context
    ) -> tuple[PyTree, OptimizerState, Scalars]:
        """`update_epochs` passes over `batch` [T, B]. Metrics are means over the minibatches."""
        cfg = self.cfg
        rates = learning_rates(context.settings, context.anneal, state.schedule.factor)
        order_key, loss_key = streams(context.key, 2)
        orders = context.minibatches.orders(order_key, cfg.update_epochs, batch)
        plan = Plan(orders, split(loss_key, orders.shape[:2]))

        first = TrainState(params, state, stopped=jnp.array(False))
        if cfg.recompute_advantages:
            last, totals = self._epochs_with_fresh_advantages(context, batch, first, plan)
        else:
            last, totals = self.epochs(context.objective, context.anneal, batch, first, plan)

        (params, state, stopped), metrics = last, totals.means()
        if limits_kl(cfg):
            schedule = state.schedule.limited(metrics["approx_kl"], context.settings["kl_limit"])
            state = state._replace(schedule=schedule)
        if cfg.lr_halve_after is not None:
            state = state._replace(schedule=state.schedule.after_stop(stopped, cfg.lr_halve_after))
        main_group = next(iter(self.optimizer.groups))
        return params, state, {"lr": rates[main_group]} | metrics

    def epochs(
        self, objective: Objective, anneal: Array, batch: Batch, first: TrainState, plan: Plan
    ) -> tuple[TrainState, Totals]:
        """A gradient step on each minibatch of `plan`, and its totals [epochs, minibatches]."""
        settings = objective.settings

        def gradient_step(before: TrainState, own: Plan) -> tuple[TrainState, Totals]:
            params, state, stopped = before
            minibatch = take_minibatch(batch, own.samples, objective.policy.model.recurrent)
            grads, metrics = self.gradient(objective, params, minibatch, own.keys)
            if "adaptive_kl" in settings:
                state = state._replace(schedule=state.schedule.adapted(metrics["kl"], settings))
            params, state, norms = self.optimizer.step(params, state, grads, settings, anneal)
            totals = Totals.of(metrics | norms, minibatch.mask)
            return TrainState(params, state, stopped), totals

        epoch: Epoch = functools.partial(scan, gradient_step)
        if "target_kl" in settings:
            epoch = stopping_early(epoch, settings["target_kl"])
        return scan(epoch, first, plan)

    def gradient(
        self, objective: Objective, params: PyTree, minibatch: Batch, key: Array
    ) -> tuple[PyTree, Scalars]:
        """The loss's gradient on one minibatch [L, B], and its metrics."""
        return jax.grad(lambda x: self.descended(objective(x, minibatch, key)), has_aux=True)(
            params
        )

    def descended(self, loss: Loss) -> tuple[Array, Scalars]:
        """The part of the loss to descend, which for PPO is all of it, and what to report."""
        return loss.total, loss.metrics | {"kl": loss.kl} if self.watches_kl else loss.metrics

    @property
    def watches_kl(self) -> bool:
        """Whether an option needs the analytic KL."""
        return bool(self.cfg.target_kl or self.cfg.adaptive_kl)

    def _epochs_with_fresh_advantages(
        self, context: Context, batch: Batch, first: TrainState, plan: Plan
    ) -> tuple[TrainState, Totals]:
        """For `recompute_advantages`: each epoch after the first estimates them anew."""

        def epoch(before: TrainState, now: tuple[Array, Plan]) -> tuple[TrainState, Totals]:
            number, own = now
            due = (number > 0) & ~before.stopped if self.cfg.target_kl else number > 0
            fresh = jax.lax.cond(due, context.reestimate, lambda _: batch, before.params)
            return self.epochs(context.objective, context.anneal, fresh, before, add_axis(own))

        return scan(epoch, first, (jnp.arange(self.cfg.update_epochs), plan))
