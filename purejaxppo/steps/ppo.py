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
from purejaxppo.maths.trees import add_axis, zeros_like
from purejaxppo.settings.config import Config
from purejaxppo.steps.minibatches import take_minibatch
from purejaxppo.steps.objective import Objective, Terms
from purejaxppo.steps.optimizer import MakeOptimizer, Optimizer
from purejaxppo.steps.pace import Pace
from purejaxppo.steps.rule import Context, UpdateRule
from purejaxppo.types import Array, Batch, PyTree, Scalars


class DescentState(NamedTuple):
    optimizer: PyTree
    pace: Pace


class Learned(NamedTuple):
    """What passes from one gradient step to the next."""

    params: PyTree
    state: DescentState
    stopped: Array  # by `target_kl`


Plan = tuple[Array, Array]  # each minibatch's samples [epochs, minibatches, size], and its key
Totals = tuple[Array, Scalars]  # the samples that count, and each figure summed over them


@dataclasses.dataclass(frozen=True)
class Descent:
    cfg: Config
    optimizer: Optimizer
    choose: Callable[[Terms], tuple[Array, Scalars]]  # the loss to descend, and what to report

    @property
    def watches_kl(self) -> bool:
        return bool(self.cfg.target_kl or self.cfg.adaptive_kl)

    def init(self, params: PyTree) -> DescentState:
        return DescentState(self.optimizer.init(params), Pace.create())

    def update(
        self, params: PyTree, state: DescentState, batch: Batch, context: Context
    ) -> tuple[PyTree, DescentState, Scalars]:
        cfg = self.cfg
        lr = state.pace.rates(context.settings, context.anneal)[next(iter(self.optimizer.groups))]
        order_key, loss_key = streams(context.key, 2)
        orders = context.minibatches.orders(order_key, cfg.update_epochs, batch)
        plan = orders, split(loss_key, orders.shape[:2])
        epochs = functools.partial(self.epochs, context.objective, context.anneal)

        def with_fresh_advantages(learned: Learned, now: tuple) -> tuple[Learned, Totals]:
            number, plan = now
            due = (number > 0) & ~learned.stopped if cfg.target_kl else number > 0
            fresh = jax.lax.cond(due, context.reestimate, lambda _: batch, learned.params)
            return epochs(fresh, learned, add_axis(plan))

        learned = Learned(params, state, jnp.array(False))
        if cfg.recompute_advantages:
            numbered = jnp.arange(cfg.update_epochs), plan
            learned, totals = bundled_scan(with_fresh_advantages, learned, numbered)
        else:
            learned, totals = epochs(batch, learned, plan)

        params, state, stopped = learned
        if cfg.lr_halve_after is not None:
            state = state._replace(pace=state.pace.after_stop(stopped, cfg.lr_halve_after))
        return params, state, {"lr": lr} | _means(totals)

    def epochs(
        self, objective: Objective, anneal: Array, batch: Batch, learned: Learned, plan: Plan
    ) -> tuple[Learned, Totals]:
        """A gradient step on each minibatch of `plan`, until `target_kl` stops them."""
        step = functools.partial(self._step, objective, anneal, batch)

        def epoch(learned: Learned, plan: Plan) -> tuple[Learned, Totals]:
            run = functools.partial(bundled_scan, step, learned, plan)
            if self.cfg.target_kl is None:
                return run()
            # Skipped whole, since even a zero gradient would move Adam.
            skipped = learned, zeros_like(jax.eval_shape(run)[1])
            learned, totals = jax.lax.cond(learned.stopped, lambda: skipped, run)
            too_far = _means(totals)["kl"] > 1.5 * objective.settings["target_kl"]
            return learned._replace(stopped=learned.stopped | too_far), totals

        learned, totals = bundled_scan(epoch, learned, plan)
        return learned, local_sums(totals)  # each is already that of all devices

    def gradient(
        self, objective: Objective, params: PyTree, minibatch: Batch, key: Array
    ) -> tuple[PyTree, Scalars]:
        """The loss's gradient, and the figures to report."""

        def loss(params: PyTree) -> tuple[Array, Scalars]:
            terms = objective.terms(params, minibatch, key)
            value, figures = self.choose(terms)
            return value, figures | {"kl": terms.kl} if self.watches_kl else figures

        return jax.grad(loss, has_aux=True)(params)

    def _step(
        self, objective: Objective, anneal: Array, batch: Batch, learned: Learned, plan: Plan
    ) -> tuple[Learned, Totals]:
        (params, (moments, pace), stopped), (index, key) = learned, plan
        settings = objective.settings
        minibatch = take_minibatch(batch, index, objective.policy.model.recurrent)

        grads, figures = self.gradient(objective, params, minibatch, key)
        if self.cfg.adaptive_kl is not None:
            pace = pace.adapted(figures["kl"], settings)
        rates = pace.rates(settings, anneal)
        params, moments, norm = self.optimizer.step(params, moments, grads, rates, settings)

        samples = count(minibatch.mask)
        totals = {name: samples * x for name, x in (figures | {"grad_norm": norm}).items()}
        return Learned(params, DescentState(moments, pace), stopped), (samples, totals)


def ppo(cfg: Config, custom: MakeOptimizer | None, kind: Callable = Descent) -> UpdateRule:
    together = {"lr": ("actor", "critic")}
    apart = {"lr": ("actor",), "critic_lr": ("critic",)}
    optimizer = Optimizer(together if cfg.critic_lr is None else apart, custom)
    descent = kind(cfg, optimizer, lambda terms: (terms.total, terms.metrics))
    return UpdateRule(descent.init, descent.update)


def _means(totals: Totals) -> Scalars:
    samples, figures = local_sums(totals)
    return {name: total / jnp.maximum(samples, 1) for name, total in figures.items()}
