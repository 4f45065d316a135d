"""Players who take turns, and a pool of earlier selves to play against."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from purejaxppo.config.config import Config
from purejaxppo.envs.task import Instance, Task
from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import derive
from purejaxppo.trees import add_axis, select, take, unfold
from purejaxppo.types import Array, PyTree, Rollout

_POOL_STREAM = 3  # of a rollout's key, whose lower streams are its own


class Seat(NamedTuple):
    """Who acted at a step. Each is None where the question does not arise."""

    player: Array | None  # [N]
    theirs: Array | None  # [N, A], whether it was the opponent


def seats(current: Instance) -> Array:
    """Who acts in each row, as [N, A]: the player whose turn it is, or else the agent."""
    if current.player is not None:
        return current.player[:, None]
    return jnp.broadcast_to(jnp.arange(current.active.shape[1]), current.active.shape)


def is_opponent(task: Task, current: Instance) -> Array:
    """[N·A]. In instance i, seat i modulo their number is ours, and all others the opponent's."""
    ours = jnp.arange(len(current.time)) % task.num_seats
    return (seats(current) != ours[:, None]).ravel()


def faced(
    dist: Any, seen: Any, opponent: Policy | None, task: Task, current: Instance
) -> tuple[Any, Seat]:
    """`dist` [B], where in the first half of the instances an opponent acts for the other seats."""
    if opponent is None:
        return dist, Seat(current.player, None)
    rows = len(current.time) // 2 * task.num_agents
    theirs = is_opponent(task, current) & (jnp.arange(len(seen.start)) < rows)
    half = jax.tree.map(lambda x: x[None, :rows], seen)
    other = take(opponent.dists(half.obs, (), half.start, half.action_mask)[0], 0)
    other = jax.tree.map(lambda x, ours: jnp.concatenate([x, ours[rows:]]), other, dist)
    return select(theirs, other, dist), Seat(current.player, unfold(theirs, len(current.time)))


def as_played(rollout: Rollout, seat: Seat) -> Rollout:
    """Without the opponent's steps, and with each player's moves in a row."""
    theirs = None if seat.theirs is None else seat.theirs.reshape(rollout.valid.shape)
    if seat.player is not None:
        rewards = rollout.reward.reshape(*seat.player.shape, -1)
        return in_turns(rollout, seat.player, rewards, theirs)
    return rollout if theirs is None else rollout.replace(valid=rollout.valid & ~theirs)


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


def first_pool(cfg: Config, policy: Policy) -> PyTree:
    """Every place holds the first actor."""
    size = cfg.opponent_pool
    return size and jax.tree.map(lambda x: jnp.stack([x] * size), _snapshot(policy))


def with_opponent(
    cfg: Config, key: Array, update: Array, policy: Policy, pool: PyTree
) -> tuple[PyTree, Policy | None]:
    """The pool, in which the present actor replaces the oldest when due, and one drawn from it."""
    if not cfg.opponent_pool:
        return pool, None
    place = update // cfg.opponent_every % cfg.opponent_pool
    due = (jnp.arange(cfg.opponent_pool) == place) & (update % cfg.opponent_every == 0)
    pool = jax.tree.map(lambda new, old: select(due, new, old), add_axis(_snapshot(policy)), pool)
    drawn = take(pool, jax.random.randint(derive(key, _POOL_STREAM), (), 0, cfg.opponent_pool))
    params = policy.params | {"actor": drawn["actor"]}
    return pool, policy.replace(params=params, obs_moments=drawn["obs_moments"])


def _snapshot(policy: Policy) -> PyTree:
    return {"actor": policy.params["actor"], "obs_moments": policy.obs_moments}
