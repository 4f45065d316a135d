"""PPO's update rule: epochs of gradient steps on shuffled minibatches."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from purejaxppo.maths.bundle import bundled_scan
from purejaxppo.maths.keys import split, streams
from purejaxppo.maths.statistics import count, local_sums
from purejaxppo.maths.trees import zeros_like
from purejaxppo.settings.config import Config
from purejaxppo.steps.objective import Terms
from purejaxppo.steps.optimizer import MakeOptimizer, Optimizer, Weights
from purejaxppo.steps.pace import Pace
from purejaxppo.steps.rule import Context, UpdateRule
from purejaxppo.types import Array, Batch, PyTree, Scalars


class DescentState(NamedTuple):
    optimizer: PyTree
    pace: Pace


Learned = tuple[Weights, DescentState]
Totals = tuple[Array, Scalars]  # a minibatch's samples that count, and each figure times that


def ppo(cfg: Config, custom: MakeOptimizer | None) -> UpdateRule:
    together = {"lr": ("actor", "critic")}
    apart = {"lr": ("actor",), "critic_lr": ("critic",)}
    optimizer = Optimizer(together if cfg.critic_lr is None else apart, custom)
    descent = Descent(cfg, optimizer, lambda terms: (terms.total, terms.metrics))
    return UpdateRule(descent.init, descent.update, descent.named)


@dataclasses.dataclass(frozen=True)
class Descent:
    cfg: Config
    optimizer: Optimizer
    choose: Callable[[Terms], tuple[Array, Scalars]]  # the loss to descend, and what to report

    def init(self, params: PyTree) -> DescentState:
        return DescentState(self.optimizer.init(params), Pace.create())

    def named(self, state: DescentState, params: PyTree) -> DescentState:
        return state._replace(optimizer=self.optimizer.named(state.optimizer, params))

    def update(
        self, params: PyTree, state: DescentState, batch: Batch, context: Context
    ) -> tuple[PyTree, DescentState, Scalars]:
        cfg = self.cfg
        lr = state.pace.rates(context.settings, context.anneal)[next(iter(self.optimizer.groups))]
        order_key, loss_key = streams(context.key, 2)
        orders = context.minibatches.orders(order_key, cfg.update_epochs, batch)
        epochs = jnp.arange(cfg.update_epochs), orders, split(loss_key, orders.shape[:2])

        start = (self.optimizer.weights(params), state), jnp.array(False)
        epoch = functools.partial(self._epoch_unless_stopped, context, batch)
        ((weights, state), stopped), totals = bundled_scan(epoch, start, epochs)

        if cfg.lr_halve_after is not None:
            state = state._replace(pace=state.pace.after_stop(stopped, cfg.lr_halve_after))
        return weights.params, state, {"lr": lr} | _means(totals)

    def _epoch_unless_stopped(
        self, context: Context, batch: Batch, loop: tuple[Learned, Array], plan: tuple
    ) -> tuple[tuple[Learned, Array], Totals]:
        learned, stopped = loop
        run = functools.partial(self._epoch, context, batch, learned, *plan)
        if self.cfg.target_kl is None:
            learned, totals = run()
        else:  # skipped whole, since even a zero gradient would move Adam
            skipped = learned, zeros_like(jax.eval_shape(run)[1])
            learned, totals = jax.lax.cond(stopped, lambda: skipped, run)
            stopped |= _means(totals)["kl"] > 1.5 * context.settings["target_kl"]
        return (learned, stopped), totals

    def _epoch(
        self, context: Context, batch: Batch, learned: Learned, number: Array, *plan: Array
    ) -> tuple[Learned, Totals]:
        if self.cfg.recompute_advantages:
            first = batch
            batch = jax.lax.cond(number > 0, context.reestimate, lambda _: first, learned[0].params)
        return bundled_scan(functools.partial(self._step, context, batch), learned, plan)

    def _step(
        self, context: Context, batch: Batch, learned: Learned, plan: tuple[Array, Array]
    ) -> tuple[Learned, Totals]:
        (weights, (moments, pace)), (index, key) = learned, plan
        settings, minibatch = context.settings, context.minibatches.take(batch, index)

        def loss(params: PyTree) -> tuple[Array, Scalars]:
            terms = context.objective.terms(params, minibatch, key)
            value, figures = self.choose(terms)
            watches_kl = self.cfg.target_kl or self.cfg.adaptive_kl
            return value, figures | {"kl": terms.kl} if watches_kl else figures

        grads, figures = jax.grad(loss, has_aux=True)(weights.params)
        if self.cfg.adaptive_kl is not None:
            pace = pace.adapted(figures["kl"], settings)
        rates = pace.rates(settings, context.anneal)
        weights, moments, norm = self.optimizer.step(weights, moments, grads, rates, settings)

        samples = count(minibatch.mask)
        totals = {name: samples * x for name, x in (figures | {"grad_norm": norm}).items()}
        return (weights, DescentState(moments, pace)), (samples, totals)


def _means(totals: Totals) -> Scalars:
    samples, figures = local_sums(totals)  # each is already that of all devices
    return {name: total / jnp.maximum(samples, 1) for name, total in figures.items()}
