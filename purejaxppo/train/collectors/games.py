"""Games, around either collector: players who take turns, and opponents in the other seats."""

from typing import Any

import jax
import jax.numpy as jnp

from purejaxppo import devices
from purejaxppo.networks.model import Model
from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import derive
from purejaxppo.train.collectors.actor import Actor
from purejaxppo.train.collectors.assemble import Record
from purejaxppo.train.collectors.base import Collector
from purejaxppo.train.collectors.opponents import Random, Snapshots, Versus, forgetting
from purejaxppo.train.collectors.turns import InTurns, by_player, by_seat, credited
from purejaxppo.train.state import State
from purejaxppo.trees import add_axis, fold, select, take
from purejaxppo.types import Array, PyTree, Rollout, Scalars

_POOL_STREAM = 3  # of a rollout's key, whose lower streams are its own


class Games(Collector):
    """It goes before a collector among a class's bases, and changes only who acts and the rows."""

    def init(self, state: State, policy: Policy) -> State:
        """Every place of the pool holds the first actor."""
        size = self.cfg.opponent_pool
        pool = size and jax.tree.map(lambda x: jnp.stack([x] * size), _snapshot(policy))
        return super().init(state.replace(opponents=pool), policy)

    def begin(self, state: State, policy: Policy) -> tuple[State, Array, Any]:
        """The present actor replaces the pool's oldest when due, and the pool takes its seats."""
        state, key, ours = super().begin(state, policy)
        if not (size := self.cfg.opponent_pool):
            return state, key, ours

        def as_actor(one: PyTree) -> Actor:
            return ours.replace(policy=ours.policy.with_actor(one["actor"], one["obs_moments"]))

        taken, since = divmod(state.update, self.cfg.opponent_every)
        due = (jnp.arange(size) == taken % size) & (since == 0)
        pool = select(due, add_axis(_snapshot(policy)), state.opponents)
        count = self.cfg.num_envs // devices.number() // 2
        if policy.model.actor.memory is None:
            drawn = jax.random.randint(derive(key, _POOL_STREAM), (), 0, size)
            theirs: Any = as_actor(take(pool, drawn))
        else:  # which means nothing to another snapshot, so each keeps instances of its own
            theirs, count = Snapshots(jax.vmap(as_actor)(pool), size), count // size * size
            if episodes := state.episodes:  # which `init` has yet to make
                carry = forgetting(episodes.carry, due, count * self.task.num_seats)
                state = state.replace(episodes=episodes.replace(carry=carry))
        return state.replace(opponents=pool), key, Versus(ours, theirs, self.task.num_seats, count)

    def actor(self, policy: Policy, records: bool = False) -> Actor:
        kind = InTurns if self._is_by_seat(policy.model) else Actor
        return kind(policy, self.sequences(policy.model), records)

    def sequences(self, model: Model) -> int:
        return self.task.num_seats if self._is_by_seat(model) else self.task.num_agents

    def versus(self, policy: Policy, opponent: Policy | str, params: Scalars) -> Any:
        random = Random(self.task.bounds(params), self.task.actions)
        theirs = random if isinstance(opponent, str) else self.actor(opponent)
        return Versus(self.actor(policy), theirs, self.task.num_seats, None)

    def arranged(self, rollout: Rollout, record: Record) -> Rollout:
        """With each player's moves in a row, and without the opponent's steps."""
        notes, player = jax.tree.map(jax.vmap(fold), record.decision.notes), record.seen.player
        if player is not None:
            rollout = credited(rollout, player, rollout.reward.reshape(*player.shape, -1))
        if "theirs" in notes:
            rollout = rollout.replace(valid=rollout.valid & ~notes["theirs"])
        if player is None:
            return rollout
        if "first" not in notes:
            return by_player(rollout, player)
        return by_seat(rollout.replace(start=notes["first"]), player, self.task.num_seats)

    def _is_by_seat(self, model: Model) -> bool:
        return self.task.in_turns and (model.recurrent or model.agents > 1)


def _snapshot(policy: Policy) -> PyTree:
    return {"actor": policy.params["actor"], "obs_moments": policy.obs_moments}
