"""In a game, a sweep's settings are ranked by playing each other."""

import contextlib
from collections.abc import Sequence

import numpy as np

from purejaxppo.experiments.sweeps.best import as_policies
from purejaxppo.experiments.sweeps.groups import Group
from purejaxppo.experiments.sweeps.store import Store
from purejaxppo.train.league import Entrant, standings


def play_league(groups: Sequence[Group], store: Store) -> dict[str, np.ndarray]:
    """For each environment that needs them, the standings [settings, seeds]."""
    plan, found = store.plan, {}
    for row, env in enumerate(plan.bases):
        cells = range(row * len(plan.settings), (row + 1) * len(plan.settings))
        scores = np.array([store.outcomes[x].score.mean for cell in cells for x in plan.runs(cell)])
        if cells[1:] and all(x.evaluator.needs_matches(scores) for x in groups if x.env == env):
            with contextlib.suppress(
                ValueError
            ):  # policies that see the game otherwise cannot meet
                found[env] = np.array(standings([entrant(groups, store, x) for x in cells]))
    return found


def entrant(groups: Sequence[Group], store: Store, cell: int) -> Entrant:
    group, plan = next(x for x in groups if cell in x.overrides), store.plan
    arrays = store.policies(plan.runs(cell))
    # One structure for all of a group, so that its matches compile once.
    return Entrant(group.evaluator.match, as_policies(group, group.learner.cfg, arrays))
