"""From the moves of a game of turns to a sequence for each player."""

import jax
import jax.numpy as jnp

from purejaxppo.trees import select, take
from purejaxppo.types import Array, Rollout


def in_turns(rollout: Rollout, player: Array, rewards: Array, theirs: Array | None) -> Rollout:
    """Each player's moves as a sequence of their own, so that all else can ignore the turns.

    A move earns all that its player gets until their next move, and leads to that move's
    observation. Each row of the result has player 0's moves, then player 1's, and so on.

    Args:
        rollout: [T, N], in the order of play.
        player: who moved, [T, N].
        rewards: for every player, [T, N, P].
        theirs: the moves of an opponent, [T, N], if there is one.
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
    rollout = rollout.replace(
        reward=reward,
        terminated=~again,
        truncated=jnp.zeros_like(again),
        valid=rollout.valid & known & (True if theirs is None else ~theirs),
    )

    order = jnp.argsort(player, axis=0, stable=True), jnp.arange(count)
    ordered = take(rollout.replace(carry=None, report=None), order)
    following = jax.tree.map(lambda x: jnp.roll(x, -1, axis=0), ordered.obs)
    return ordered.replace(
        carry=rollout.carry,
        report=rollout.report,
        start=jnp.roll(ordered.terminated, 1, axis=0),
        next_obs=select(ordered.terminated, ordered.next_obs, following),
    )
