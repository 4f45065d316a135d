"""PPO's update rule: epochs of gradient steps on shuffled minibatches."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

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
    return minibatch_descent(cfg, optimizer, lambda t: (t.total, {**t.metrics, **t.info}))


def minibatch_descent(
    cfg: Config, optimizer: Optimizer, choose: Callable[[Terms], tuple[Array, Scalars]]
) -> UpdateRule:
    """`choose` picks the loss to descend, and the metrics to average, from the objective."""

    def init(params: PyTree) -> Descent:
        return Descent(optimizer.init(params), Pace.create())

    def update(
        params: PyTree, state: Descent, batch: Batch, context: Context
    ) -> tuple[PyTree, Descent, Scalars]:
        settings = context.settings

        def loss(params: PyTree, minibatch: Batch, key: Array) -> tuple[Array, tuple]:
            terms = context.objective.terms(params, minibatch, key)
            value, metrics = choose(terms)
            return value, (terms.kl, {**metrics, "loss": value})

        def step(batch: Batch, learned: tuple, drawn: tuple[Array, Array]) -> tuple[tuple, tuple]:
            (params, (moments, pace)), (index, key) = learned, drawn
            minibatch = context.minibatches.take(batch, index)
            grads, (kl, metrics) = jax.grad(loss, has_aux=True)(params, minibatch, key)
            if cfg.adaptive_kl is not None:
                pace = pace.adapted(kl, settings)
            rates = pace.rates(settings, context.anneal)
            params, moments, norm = optimizer.step(params, moments, grads, rates, settings)
            record = (minibatch.mask.sum(), kl, {**metrics, "grad_norm": norm})
            return (params, Descent(moments, pace)), record

        def run_epoch(learned: tuple, number: Array, drawn: tuple) -> tuple[tuple, tuple]:
            current = batch
            if cfg.recompute_advantages:
                current = jax.lax.cond(number > 0, context.reestimate, lambda _: batch, learned[0])
            return jax.lax.scan(functools.partial(step, current), learned, drawn)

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
            counts, kls, _ = records
            return (learned, stopped | (_mean(kls, counts) > 1.5 * settings["target_kl"])), records

        order_key, loss_key = jax.random.split(context.key)
        orders = context.minibatches.orders(order_key, cfg.update_epochs, batch)
        drawn = orders, jax.random.split(loss_key, orders.shape[:2])
        lr = state.pace.rates(settings, context.anneal)[next(iter(optimizer.groups))]
        ((params, state), stopped), (counts, _, metrics) = jax.lax.scan(
            epoch, ((params, state), jnp.array(False)), (jnp.arange(cfg.update_epochs), drawn)
        )
        if cfg.lr_halve_after is not None:
            state = state._replace(pace=state.pace.after_stop(stopped, cfg.lr_halve_after))
        return params, state, {"lr": lr} | {k: _mean(v, counts) for k, v in metrics.items()}

    return UpdateRule(init, update)


def _mean(values: Array, counts: Array) -> Array:
    """Over minibatches, by their samples that count. One that was skipped has none."""
    return (values * counts).sum() / jnp.maximum(counts.sum(dtype=jnp.float32), 1)
