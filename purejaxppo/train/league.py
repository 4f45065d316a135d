"""Ranking the policies of a game by letting them play each other.

Against itself a policy scores 0, and against a random player a greedy one beats a sound one.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import as_key, derive, split
from purejaxppo.train.collectors.base import Collector
from purejaxppo.types import Array, Evaluation

LONGER = 8  # a match has so many times `eval_episodes`, as rivals differ by little
_FIELD = 8  # opponents for each policy
_SURE = 2.0  # standard errors, within which a match is a tie


class Match(NamedTuple):
    play: Callable[[Policy, Policy, Array], Evaluation]  # (policy, opponent, key)
    collector: Collector  # whose `jit` and `map` can hold that


class Entrant(NamedTuple):
    match: Match
    policies: Policy  # one for each seed, along a first axis


def are_tied(scores: Any) -> Any:
    """As the mean returns of self-play are, where one player's gain is the others' loss."""
    return scores.max() - scores.min() <= 1e-6 * (1 + abs(scores).max())


def _sums(played: Evaluation) -> Array:
    """The least and the most that all players got together in an episode, and any one's most."""
    totals = played.agent_returns.sum(-1)
    return jnp.stack([totals.min(), totals.max(), jnp.abs(played.agent_returns).max()])


def _are_opposed(sums: Array) -> Array:
    """Whether the players' returns add up to the same in every episode of some matches [..., 3]."""
    return sums[..., 1].max() - sums[..., 0].min() <= 1e-4 * sums[..., 2].max()


def spread(count: int) -> np.ndarray:
    """Which of so many rivals make up the field."""
    return np.linspace(0, count - 1, min(count, _FIELD)).round().astype(int)


def against(match: Match, policy: Policy, field: Policy, key: Array) -> tuple[Array, Array]:
    """Its mean return against each of `field` [K], and what `standing` needs as `sums`."""

    def one(opponent_and_key: tuple[Policy, Array]) -> tuple[Array, Array]:
        played = match.play(policy, *opponent_and_key)
        return played.returns.mean(), _sums(played)

    return match.collector.map(one, (field, split(key, (_count(field),))))


def standing(returns: Array, is_rival: Any, sums: Array) -> Array:
    """From returns [..., K]: if the players are opposed, that against its strongest rival.

    Otherwise it is the mean with all. `sums` are those of all the matches in the comparison.
    """
    worst = jnp.where(is_rival, returns, jnp.inf).min(-1)
    return jnp.where(_are_opposed(sums), worst, returns.mean(-1))


def keeps_up(match: Match, new: Policy, old: Policy, key: Array) -> Array:
    """Whether `new` is not clearly the weaker."""
    ours, theirs = (jax.tree.map(lambda *x: jnp.stack(x), x, new, old) for x in (new, old))
    three = ours, theirs, split(key, (3,))
    played = match.collector.map(lambda x: match.play(*x).replace(info={}), three)
    (between, alone, before), seats = played.returns, played.agent_returns.shape[-1]
    lead = between - (played.agent_returns[0].sum(-1) - between) / (seats - 1)
    # Players who share their rewards tie in any match, and differ only among their own kind.
    lead += jnp.where(_are_opposed(_sums(played)), 0, alone - before)
    return lead.mean() >= -_SURE * lead.std() / np.sqrt(lead.size)


def standings(entrants: Sequence[Entrant]) -> list[np.ndarray]:
    """For each seed of each entrant. All meet the same field, which has several entrants' seeds."""
    rivals = spread(len(entrants))

    def field(rival: int) -> Policy:
        policies = entrants[rival].policies
        seeds = np.arange(_FIELD // len(rivals)) % _count(policies)
        return jax.tree.map(lambda x: x[seeds], policies)

    fields, key = list(map(field, rivals)), as_key(jax.random.key(0))
    found = [
        [
            match.collector.jit(_each_against, static_argnums=0)(match, policies, x, derive(key, i))
            for i, x in enumerate(fields)
        ]
        for match, policies in entrants
    ]
    sums = jnp.concatenate([x.reshape(-1, 3) for row in found for _, x in row])
    each = (jnp.stack([returns.mean(-1) for returns, _ in row], -1) for row in found)
    return [np.asarray(standing(x, rivals != i, sums), float) for i, x in enumerate(each)]


def _each_against(match: Match, policies: Policy, field: Policy, key: Array) -> tuple[Array, Array]:
    keys = split(key, (_count(policies),))
    return match.collector.map(lambda own: against(match, own[0], field, own[1]), (policies, keys))


def _count(policies: Policy) -> int:
    return len(jax.tree.leaves(policies.params)[0])
