"""PPO's update rule: epochs of gradient steps on shuffled minibatches."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from purejaxppo.maths.bundle import bundled_scan
from purejaxppo.maths.keys import split, streams
from purejaxppo.maths.statistics import count, sums
from purejaxppo.maths.trees import zeros_like
from purejaxppo.settings.config import Config
from purejaxppo.steps.objective import Terms
from purejaxppo.steps.optimizer import MakeOptimizer, Optimizer
from purejaxppo.steps.pace import Pace
from purejaxppo.steps.rule import Context, UpdateRule
from purejaxppo.types import Array, Batch, PyTree, Scalars


class Descent(NamedTuple):
    optimizer: PyTree
    pace: Pace


def ppo(cfg: Config, custom: MakeOptimizer | None) -> UpdateRule:
    together = {"lr": ("actor", "critic")}
    apart = {"lr": ("actor",), "critic_lr": ("critic",)}
    optimizer = Optimizer(together if cfg.critic_lr is None else apart, custom)
    return minibatch_descent(cfg, optimizer, lambda terms: (terms.total, terms.metrics))


def minibatch_descent(
    cfg: Config, optimizer: Optimizer, choose: Callable[[Terms], tuple[Array, Scalars]]
) -> UpdateRule:
    """`choose` picks the loss to descend, and the metrics to average, from the objective."""

    watches_kl = cfg.target_kl is not None or cfg.adaptive_kl is not None

    def init(params: PyTree) -> Descent:
        return Descent(optimizer.init(params), Pace.create())

    def update(
        params: PyTree, state: Descent, batch: Batch, context: Context
    ) -> tuple[PyTree, Descent, Scalars]:
        settings = context.settings

        def loss(params: PyTree, minibatch: Batch, key: Array) -> tuple[Array, tuple]:
            terms = context.objective.terms(params, minibatch, key)
            value, metrics = choose(terms)
            return value, (terms.kl, metrics)

        def step(batch: Batch, learned: tuple, drawn: tuple[Array, Array]) -> tuple[tuple, tuple]:
            (weights, (moments, pace)), (index, key) = learned, drawn
            minibatch = context.minibatches.take(batch, index)
            grads, (kl, metrics) = jax.grad(loss, has_aux=True)(weights.params, minibatch, key)
            if cfg.adaptive_kl is not None:
                pace = pace.adapted(kl, settings)
            rates = pace.rates(settings, context.anneal)
            weights, moments, norm = optimizer.step(weights, moments, grads, rates, settings)
            # Each minibatch counts by its samples that do. One that is skipped adds nothing.
            weight = count(minibatch.mask)
            figures = {**metrics, "grad_norm": norm} | ({"kl": kl} if watches_kl else {})
            record = weight, {name: weight * value for name, value in figures.items()}
            return (weights, Descent(moments, pace)), record

        def run_epoch(learned: tuple, number: Array, drawn: tuple) -> tuple[tuple, tuple]:
            current = batch
            if cfg.recompute_advantages:
                named = learned[0].params
                current = jax.lax.cond(number > 0, context.reestimate, lambda _: batch, named)
            return bundled_scan(functools.partial(step, current), learned, drawn)

        def epoch(loop: tuple, now: tuple) -> tuple[tuple, tuple]:
            learned, stopped = loop
            if cfg.target_kl is None:
                learned, records = run_epoch(learned, *now)
                return (learned, stopped), records
            # Skipped whole, since even a zero gradient would move Adam.
            skipped = learned, zeros_like(jax.eval_shape(run_epoch, learned, *now)[1])
            learned, records = jax.lax.cond(
                stopped, lambda: skipped, lambda: run_epoch(learned, *now)
            )
            return (
                learned,
                stopped | (_means(records)["kl"] > 1.5 * settings["target_kl"]),
            ), records

        order_key, loss_key = streams(context.key, 2)
        orders = context.minibatches.orders(order_key, cfg.update_epochs, batch)
        drawn = orders, split(loss_key, orders.shape[:2])
        lr = state.pace.rates(settings, context.anneal)[next(iter(optimizer.groups))]
        start = (optimizer.weights(params), state), jnp.array(False)
        ((weights, state), stopped), records = bundled_scan(
            epoch, start, (jnp.arange(cfg.update_epochs), drawn)
        )
        if cfg.lr_halve_after is not None:
            state = state._replace(pace=state.pace.after_stop(stopped, cfg.lr_halve_after))
        return weights.params, state, {"lr": lr} | _means(records)

    return UpdateRule(init, update)


def _means(records: tuple[Array, Scalars]) -> Scalars:
    weight, totals = sums(records)
    return {name: total / jnp.maximum(weight, 1) for name, total in totals.items()}
