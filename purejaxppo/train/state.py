"""The training state."""

import jax
import numpy as np
from flax import struct

from purejaxppo.algorithms.scaling import Spread
from purejaxppo.maths.statistics import Moments
from purejaxppo.networks.policy import Carry
from purejaxppo.speed.keys import as_key, streams
from purejaxppo.trees import is_traced
from purejaxppo.types import Array, PyTree, Scalars

_STATISTICS = ("obs_moments", "value_moments", "reward_moments", "advantage_spread")
_LEARNED = ("params", "rule_state", "extensions", *_STATISTICS)


class Episodes(struct.PyTreeNode):
    """The episodes in progress. Every array has a row for each instance, or for each sequence."""

    instances: PyTree  # the collector's own
    carry: Carry  # the memory of the actor, of the critic, and of whoever else acts
    running_returns: Array | None  # discounted, whose deviation `normalize_reward` divides by
    taken: PyTree = None  # steps that were taken outside the compiled program, on their way in

    @property
    def memory(self) -> Carry:
        """Of those who act."""
        return {name: x for name, x in self.carry.items() if name != "critic"}


class State(struct.PyTreeNode):
    """Everything that training needs to go on, as plain arrays.

    Attributes:
        key: the raw data of the key for the next update.
        update: the updates so far. Steps would overflow, so `learner.timesteps` derives them.
        settings: the continuous settings that are on, by name, with those of the extensions.
        env_params: the environment's parameters that can be traced.
        episodes: the episodes in progress, with the networks' memory of them.
        params: the Flax parameters, under "actor", "critic" and any "extensions".
        rule_state: the update rule's own. PPO's holds the optimiser's.
        extensions: each extension's state, by name.
        obs_moments: the running moments of each key of the observation, for `normalize_obs`.
        value_moments: those of the value targets, for `normalize_value`.
        reward_moments: those of the discounted returns, for `normalize_reward`.
        advantage_spread: the moving variance of the advantages, if they are "running".
        diverged: whether a loss or a parameter has stopped being finite.
        opponents: the snapshots of `opponent_pool`, along a first axis.
    """

    key: Array
    update: Array
    settings: Scalars
    env_params: Scalars
    episodes: Episodes
    params: PyTree
    rule_state: PyTree
    extensions: dict[str, PyTree]
    obs_moments: dict[str, Moments]
    value_moments: Moments | None
    reward_moments: Moments | None
    advantage_spread: Spread | None
    diverged: Array
    opponents: PyTree = None

    def __repr__(self) -> str:
        """Without its arrays, which would fill pages."""
        is_plain = isinstance(self.update, np.ndarray | jax.Array) and not is_traced(self.update)
        update = np.asarray(self.update).tolist() if is_plain else self.update
        others = [k for k, x in vars(self).items() if k != "update" and jax.tree.leaves(x)]
        return f"State(update={update}, {', '.join(others)})"

    def learned(self) -> dict[str, PyTree]:
        """The fields that stop changing once a run has diverged."""
        return {name: getattr(self, name) for name in _LEARNED}

    def with_next_key(self) -> tuple["State", Array]:
        """The state that has moved on, and a key to use."""
        kept, key = streams(as_key(self.key), 2)
        return self.replace(key=jax.random.key_data(kept)), key
