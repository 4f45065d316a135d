"""Games of turns: a memory for each player, and each player's moves as a sequence of their own."""

from typing import Any

import jax
import jax.numpy as jnp

from purejaxppo.networks.policy import Carry
from purejaxppo.train.collectors.actor import Actor, Decision, Seen
from purejaxppo.trees import fold, select, take
from purejaxppo.types import Array, PyTree, Rollout


class InTurns(Actor):
    """Each seat has a row of memory, which only its own moves read and write."""

    def initial_memory(self, count: int) -> Carry:
        return super().initial_memory(count) | {"moved": jnp.zeros(count * self.seats, bool)}

    def act(self, seen: Seen, memory: Carry, noise: PyTree) -> tuple[Decision, Carry]:
        rows, moved = self._rows(seen), memory["moved"] & ~self._each_seat(seen.start)
        first, own = ~moved[rows], {"actor": take(memory["actor"], rows)}
        decision, own = super().act(seen._replace(start=first), own, noise)
        moves = jnp.arange(len(moved)) == self._each_seat(rows)
        carry = select(moves, self._each_seat(own["actor"]), memory["actor"])
        memory = memory | {"actor": carry, "moved": moved | moves}
        return decision._replace(notes={"first": first[:, None]} if self.records else {}), memory

    def dist(self, seen: Seen, carry: PyTree) -> tuple[Any, PyTree]:
        """If each seat has parameters of its own, all are run, and the mover's result is taken."""
        if self.policy.model.agents == 1:
            return super().dist(seen, carry)
        return take(super().dist(*self._each_seat((seen, carry))), self._rows(seen))

    def _rows(self, seen: Seen) -> Array:
        return jnp.arange(len(seen.start)) * self.seats + jnp.asarray(seen.player)

    def _each_seat(self, tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: jnp.repeat(x, self.seats, axis=0), tree)


def credited(rollout: Rollout, player: Array, rewards: Array) -> Rollout:
    """The moves with their rewards and endings, so that all else can ignore the turns.

    A move earns all that its player gets until their next move. The last that is known of a
    player, in a game or in the rollout, counts as terminated.

    Args:
        rollout: [T, N], in the order of play.
        player: who moved, [T, N].
        rewards: for every player, [T, N, P].
    """
    length, count, players = rewards.shape
    done = rollout.terminated | rollout.truncated
    moved = player[..., None] == jnp.arange(players)
    never = jnp.zeros((count, players), bool)

    def back(later: tuple, now: tuple) -> tuple[tuple, tuple]:
        """For each player: what they get, whether the game ends, and whether they move again."""
        reward, moved, done, terminated, valid = now
        ending = jnp.zeros_like(reward), (terminated & valid)[:, None] | never, never
        gain, ends, again = select(done, ending, later)
        found = gain + reward, ends, again
        return (jnp.where(moved, 0, found[0]), ends & ~moved, again | moved), found

    steps = rewards, moved, done, rollout.terminated, rollout.valid
    _, each = jax.lax.scan(back, (jnp.zeros_like(rewards[0]), never, never), steps, reverse=True)
    reward, ends, again = (jnp.where(moved, x, 0).sum(-1).astype(x.dtype) for x in each)
    # What the last moves lead to is mostly not yet known. Keeping those that happen to end the
    # game would favour them, so all only lend their value to the moves before.
    known = (ends | again) & (jnp.arange(length) < length - players)[:, None]
    valid, never = rollout.valid & known, jnp.zeros_like(again)
    return rollout.replace(reward=reward, terminated=~again, truncated=never, valid=valid)


def by_player(rollout: Rollout, player: Array) -> Rollout:
    """[T, N], where each row has player 0's moves, then player 1's, and so on."""
    ordered = _ordered(rollout, (jnp.argsort(player, 0, stable=True), jnp.arange(player.shape[1])))
    return ordered.replace(start=jnp.roll(ordered.terminated, 1, axis=0))


def by_seat(rollout: Rollout, player: Array, seats: int) -> Rollout:
    """[T, N·P], with a row for each seat: its own moves, and then steps that only fill it up.

    A player may make any number of the moves, so the rows cannot be shorter.
    """
    others = jax.vmap(fold)(player[..., None] != jnp.arange(seats))
    time, rows = jnp.argsort(others, 0, stable=True), jnp.arange(others.shape[1])
    ordered, own = _ordered(rollout, (time, rows // seats)), ~others[time, rows]
    return ordered.replace(
        start=ordered.start & own,
        active=ordered.active & own,
        valid=ordered.valid & own,
        reward=ordered.reward * own,
        terminated=ordered.terminated | ~own,
    )


def _ordered(rollout: Rollout, order: tuple[Array, Array]) -> Rollout:
    """A move leads to the observation of the one that now follows it."""
    ordered = take(rollout.replace(carry=None, report=None), order)
    following = jax.tree.map(lambda x: jnp.roll(x, -1, axis=0), ordered.obs)
    next_obs = select(ordered.terminated, ordered.next_obs, following)
    return ordered.replace(carry=rollout.carry, report=rollout.report, next_obs=next_obs)
