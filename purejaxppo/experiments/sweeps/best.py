"""The best setting of a sweep, scored again."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purejaxppo.arrays import Arrays, filled, flattened
from purejaxppo.config.config import Config
from purejaxppo.config.files import as_yaml
from purejaxppo.config.frozen import FrozenDict
from purejaxppo.experiments.cache import compilation_cache_on
from purejaxppo.experiments.saving.policies import lacking_before_format_3
from purejaxppo.experiments.sweeps.groups import Group
from purejaxppo.files import PathLike, write_text
from purejaxppo.maths.estimates import Estimate
from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import as_key, derive
from purejaxppo.train.scores import Score

_FRESH_STREAM = 3  # of a seed's key. Neither training nor its evaluations use it


@dataclasses.dataclass(frozen=True)
class Best:
    """The winner of a sweep.

    Attributes:
        config: its whole config.
        policy: that of its median seed, among those that did not diverge.
        seed: that seed.
        score: its IQM as `.value`, with `.low` and `.high`, on episodes that did not choose it.
            In a game of turns, those are against a random player.
        setting: its number in the tables.
        changes: its value for each swept name.
    """

    config: Config
    policy: Policy
    seed: int
    score: Estimate
    setting: int
    changes: dict[str, Any]

    def save(self, path: PathLike) -> None:
        """The config, as a file for `load_config` or the command line."""
        if Path(path).suffix.lower() not in (".yaml", ".yml"):
            raise ValueError(f"{path}: the name must end in .yaml.")
        write_text(path, as_yaml(self.config))


def as_policies(group: Group, cfg: Config, arrays: Arrays) -> Policy:
    """The group's learner was built with the environment parameters of another cell."""
    like = jax.eval_shape(group.learner.policy, group.like)
    own = FrozenDict({**like.origin.env_params, **cfg.env_params})
    rows = len(next(iter(arrays.values())))
    # A parameter that a later release offers is missing in what was saved before it.
    task = group.learner.task
    usual = flattened(
        {"env_params": {**task.model_fields, **task.params}}
    ) | lacking_before_format_3(cfg)
    arrays = {name: np.broadcast_to(x, (rows, *x.shape)) for name, x in usual.items()} | arrays
    return filled(like, arrays).replace(origin=like.origin._replace(env_params=own))


def fresh_scores(group: Group, policies: Policy, seeds: range) -> Score:
    """The scores that picked a winner hold its luck. These do not hold that of the episodes."""

    def score(one: tuple[Policy, jax.Array]) -> Score:
        key = derive(as_key(jax.random.key(one[1])), _FRESH_STREAM)
        return Score.of(group.evaluator.play(one[0], key), group.learner.cfg.score)

    collector = group.evaluator.collector
    with compilation_cache_on():
        each = collector.jit(lambda *rows: collector.map(score, rows))
        scores = each(policies, np.array(seeds, np.int32))
    return Score(*np.asarray(scores, float))
