"""From what the rollout and the update rule report to `Metrics`."""

from typing import Any

import jax.numpy as jnp

from purejaxppo.maths.statistics import count, explained_variance, masked_mean
from purejaxppo.maths.trees import all_finite
from purejaxppo.steps.objective import scalars
from purejaxppo.steps.rule import Context
from purejaxppo.types import Array, Batch, Metrics, PyTree, Report, Rollout, Scalars, fields_of

_MEASURED = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")


def completed(figures: Scalars, params: PyTree, batch: Batch, context: Context) -> Scalars:
    """What a user's rule does not report is measured after its update."""
    figures = {"lr": context.lr, "grad_norm": jnp.zeros(()), **figures}
    if not set(_MEASURED) <= set(figures):
        figures = context.loss(params, batch, context.key)[1] | figures
    return scalars("update_rule", figures)


def has_diverged(params: PyTree, figures: Scalars, rollout: Rollout) -> Array:
    losses = [x for name, x in figures.items() if name.endswith("_loss") or name == "grad_norm"]
    return ~all_finite((params, losses)) | (count(rollout.valid) == 0)


def as_metrics(report: Report, batch: Batch, figures: Scalars, diverged: Array) -> Metrics:
    named: dict[str, Any] = {name: figures[name] for name in (*_MEASURED, "grad_norm", "lr")}
    info = {name: x for name, x in figures.items() if name not in named}
    if clash := set(info) & set(report.info):
        raise ValueError(f"Both the environment and the update report {sorted(clash)}: rename one.")
    std = batch.dist.std().mean(-1) if hasattr(batch.dist, "std") else None
    return Metrics(
        **fields_of(report.replace(info=report.info | info), Report),
        **named,
        explained_variance=explained_variance(batch.value, batch.target, batch.mask),
        action_std=None if std is None else masked_mean(std, batch.mask),
        diverged=diverged,
    )
