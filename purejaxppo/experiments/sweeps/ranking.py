"""What ranks a sweep's settings where their runs' own scores cannot."""

import contextlib
from collections.abc import Sequence

import jax
import numpy as np

from purejaxppo.experiments.sweeps.best import as_policies, fresh_scores
from purejaxppo.experiments.sweeps.groups import Group
from purejaxppo.experiments.sweeps.store import Store
from purejaxppo.networks.policy import Policy
from purejaxppo.train.league import Entrant, standings


def rank(groups: Sequence[Group], store: Store) -> dict[str, np.ndarray]:
    """For each environment that needs them, the standings [settings, seeds]."""
    plan, found = store.plan, {}
    for row, env in enumerate(plan.bases):
        cells = range(row * len(plan.settings), (row + 1) * len(plan.settings))
        scores = np.array([store.outcomes[x].score.mean for cell in cells for x in plan.runs(cell)])
        if cells[1:] and all(x.evaluator.needs_matches(scores) for x in groups if x.env == env):
            with contextlib.suppress(ValueError):  # policies that see a game otherwise cannot meet
                found[env] = np.array(standings([entrant(groups, store, x) for x in cells]))
        elif any(_was_scored_too_easily(groups, store, x) for x in cells):
            each = ((group_of(groups, x), policies_of(groups, store, x)) for x in cells)
            found[env] = np.array([fresh_scores(*x, plan.seeds).mean for x in each])
    return found


def group_of(groups: Sequence[Group], cell: int) -> Group:
    return next(x for x in groups if cell in x.overrides)


def policies_of(groups: Sequence[Group], store: Store, cell: int) -> Policy:
    """One for each seed."""
    group, plan = group_of(groups, cell), store.plan
    policies = as_policies(group, plan.cells[cell].cfg, store.policies(plan.runs(cell)))
    if not _was_scored_too_easily(groups, store, cell):
        return policies
    first = jax.jit(group.learner.init)(jax.random.key(0), **group.overrides[cell])
    ends = group.learner.policy(first).env_params
    return policies.replace(
        env_params={k: np.broadcast_to(x, (len(plan.seeds), *x.shape)) for k, x in ends.items()}
    )


def entrant(groups: Sequence[Group], store: Store, cell: int) -> Entrant:
    group = group_of(groups, cell)
    # One structure for all of a group, so that its matches compile once.
    policies = policies_of(groups, store, cell).replace(origin=group.learner.origin)
    return Entrant(group.evaluator.match, policies)


def _was_scored_too_easily(groups: Sequence[Group], store: Store, cell: int) -> bool:
    """Before format 3, a run was scored at its curriculum's level, and with any shaping."""
    learner = group_of(groups, cell).learner
    is_older = any(store.outcomes[run].scoring is None for run in store.plan.runs(cell))
    return is_older and bool(learner.hooks.having("on_evaluation") or learner.task.eval_params)
