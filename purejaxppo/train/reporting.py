"""From what the rollout and the update rule report to `Metrics`."""

from typing import Any

import jax
import jax.numpy as jnp

from purejaxppo.algorithms.loss_terms import GRAD_NORMS, STANDARD_METRICS, scalars
from purejaxppo.algorithms.update_rule import Context
from purejaxppo.envs.actions import has_a_bound, saturation
from purejaxppo.envs.task import Task
from purejaxppo.maths.statistics import count, explained_variance, masked_mean
from purejaxppo.train.state import State
from purejaxppo.trees import all_finite
from purejaxppo.types import Array, Batch, Metrics, PyTree, Report, Rollout, Scalars, fields_of

_FROM_THE_RULE = (*STANDARD_METRICS, *GRAD_NORMS, "lr")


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


def as_metrics(task: Task, state: State, report: Report, batch: Batch, found: Scalars) -> Metrics:
    """What has no field of its own goes into `info`."""
    named: dict[str, Any] = {name: found.get(name) for name in _FROM_THE_RULE}
    info = {name: x for name, x in found.items() if name not in named}
    if clash := set(info) & set(report.info):
        raise ValueError(f"Both the environment and the update report {sorted(clash)}: rename one.")
    return Metrics(
        **fields_of(report.replace(info=report.info | info), Report),
        **named,
        explained_variance=explained_variance(batch.value, batch.target, batch.mask),
        **masked_mean(_of_actions(task, state.env_params, batch), batch.mask),
        diverged=state.diverged,
    )


def _of_actions(task: Task, env_params: Scalars, batch: Batch) -> dict[str, Array | None]:
    """The figures of a Box, for each sample."""
    with jax.ensure_compile_time_eval():  # an environment may compute its bounds with JAX
        box = task.actions.box
        is_limited = box and (box.bounded or has_a_bound(task.env.action_space))
    dist, bounds = batch.dist, task.bounds(env_params) if is_limited else None
    return {
        "action_std": dist.std().mean(-1) if hasattr(dist, "std") else None,
        "action_saturation": saturation(dist, batch.action, *bounds) if bounds else None,
    }
