"""From what the rollout and the update rule report to `Metrics`."""

from typing import Any

import jax.numpy as jnp

from purejaxppo.algorithms.loss_terms import STANDARD_METRICS, scalars
from purejaxppo.algorithms.update_rule import Context
from purejaxppo.maths.statistics import count, explained_variance, masked_mean
from purejaxppo.trees import all_finite
from purejaxppo.types import Array, Batch, Metrics, PyTree, Report, Rollout, Scalars, fields_of


def completed(found: Scalars, params: PyTree, batch: Batch, context: Context) -> Scalars:
    """What a user's rule does not report is measured after its update."""
    found = {"lr": context.lr, "grad_norm": jnp.zeros(()), **found}
    if not set(STANDARD_METRICS) <= set(found):
        found = context.loss(params, batch, context.key)[1] | found
    return scalars("update_rule", found)


def has_diverged(params: PyTree, found: Scalars, rollout: Rollout) -> Array:
    """Whether a parameter or a loss is not finite, or no step of the rollout was valid."""
    losses = [x for name, x in found.items() if name.endswith("_loss") or name == "grad_norm"]
    return ~all_finite((params, losses)) | (count(rollout.valid) == 0)


def as_metrics(report: Report, batch: Batch, found: Scalars, diverged: Array) -> Metrics:
    """What has no field of its own goes into `info`."""
    named: dict[str, Any] = {name: found[name] for name in (*STANDARD_METRICS, "grad_norm", "lr")}
    info = {name: x for name, x in found.items() if name not in named}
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
