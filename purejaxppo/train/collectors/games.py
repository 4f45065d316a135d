"""Games, around either collector: players who take turns, and opponents in the other seats."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo import devices
from purejaxppo.envs.actions import Actions, random_action
from purejaxppo.networks.policy import Carry, Policy
from purejaxppo.speed.keys import derive, split, streams
from purejaxppo.train.collectors.actor import Actor, Decision, Seen
from purejaxppo.train.collectors.assemble import Record
from purejaxppo.train.collectors.base import Collector
from purejaxppo.train.collectors.turns import in_turns
from purejaxppo.train.state import State
from purejaxppo.trees import add_axis, fold, select, take, unfold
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
        """The present actor replaces the pool's oldest when due, and one of the pool is drawn."""
        state, key, ours = super().begin(state, policy)
        if not (size := self.cfg.opponent_pool):
            return state, key, ours
        taken, since = divmod(state.update, self.cfg.opponent_every)
        due = (jnp.arange(size) == taken % size) & (since == 0)
        pool = select(due, add_axis(_snapshot(policy)), state.opponents)
        drawn = take(pool, jax.random.randint(derive(key, _POOL_STREAM), (), 0, size))
        theirs = ours.replace(policy=ours.policy.with_actor(drawn["actor"], drawn["obs_moments"]))
        half = self.cfg.num_envs // devices.number() // 2
        return state.replace(opponents=pool), key, Versus(ours, theirs, self.task.num_seats, half)

    def versus(self, policy: Policy, opponent: Policy | str, params: Scalars) -> Any:
        random = Random(self.task.bounds(params), self.task.actions)
        theirs = random if isinstance(opponent, str) else self.actor(opponent)
        return Versus(self.actor(policy), theirs, self.task.num_seats, None)

    def arranged(self, rollout: Rollout, record: Record) -> Rollout:
        """Without the opponent's steps, and with each player's moves in a row."""
        theirs = jax.tree.map(jax.vmap(fold), record.decision.notes).get("theirs")
        if (player := record.seen.player) is not None:
            return in_turns(rollout, player, rollout.reward.reshape(*player.shape, -1), theirs)
        return rollout if theirs is None else rollout.replace(valid=rollout.valid & ~theirs)


class Versus(struct.PyTreeNode):
    """In instance i, seat i modulo their number is ours, and all others are the opponent's."""

    ours: Actor
    theirs: Any
    seats: int = struct.field(pytree_node=False)
    count: int | None = struct.field(pytree_node=False)  # the instances that it has, or all

    def initial_memory(self, count: int) -> Carry:
        return self.ours.initial_memory(count) | {"opponent": self.theirs.initial_memory(count)}

    def noise(self, key: Array, steps: tuple[int, ...], seen: Seen) -> PyTree:
        ours, theirs = streams(key, 2)
        part = self._part(seen, seen)
        return self.ours.noise(ours, steps, seen), self.theirs.noise(theirs, steps, part)

    def act(self, seen: Seen, memory: Carry, noise: PyTree) -> tuple[Decision, Carry]:
        ours, memory = self.ours.act(seen, memory, noise[0])
        theirs, kept = self.theirs.act(*self._part((seen, memory["opponent"]), seen), noise[1])
        theirs, kept = jax.tree.map(_overlaid, (theirs, kept), (ours, memory["opponent"]))
        instance = jnp.arange(len(seen.start))[:, None]
        seat = jnp.arange(self.seats) if seen.player is None else seen.player[:, None]
        is_theirs = (seat != instance % self.seats) & (instance < (self.count or len(instance)))
        decision = select(is_theirs, theirs, ours)
        notes = decision.notes | {"theirs": is_theirs}
        return decision._replace(notes=notes), memory | {"opponent": kept}

    def _part(self, tree: PyTree, seen: Seen) -> PyTree:
        """The rows of the opponent's instances."""
        total = len(seen.start)
        return jax.tree.map(lambda x: x[: len(x) // total * (self.count or total)], tree)


class Random(struct.PyTreeNode):
    """An actor that takes any legal action."""

    bounds: Any
    actions: Actions = struct.field(pytree_node=False)

    def initial_memory(self, count: int) -> Carry:
        return {}

    def noise(self, key: Array, steps: tuple[int, ...], seen: Seen) -> Array:
        return split(key, steps)

    def act(self, seen: Seen, memory: Carry, key: Array) -> tuple[Decision, Carry]:
        rows, mask = seen.active.size, fold(seen.action_mask)
        action = random_action(self.actions, key, rows, mask, self.bounds)
        return Decision(unfold(action, len(seen.start))), memory


def _overlaid(first: Array, whole: Array) -> Array:
    return jnp.concatenate([first, whole[len(first) :]])


def _snapshot(policy: Policy) -> PyTree:
    return {"actor": policy.params["actor"], "obs_moments": policy.obs_moments}
