"""Prioritised level replay (Jiang et al., arXiv 2010.03934)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.config.built_ins import check_fields
from purejaxppo.types import Batch, Rollout

_MOST_EPISODES = 512  # of one rollout, that are scored


class Buffer(NamedTuple):
    levels: dict[str, jax.Array]  # [size, ...]
    scores: jax.Array  # [size], the highest first, and -inf where there is no level yet
    ages: jax.Array  # [size]: the episodes since each was last played
    so_far: jax.Array  # [B, 2]: the errors and the steps of the episodes in progress


@struct.dataclass
class LevelReplay:
    """Replays the levels on which the critic erred most, where there is most to learn.

    A level's score is the mean |advantage| of its last episode. One is replayed with the chance
    P = (1 - staleness) · P_score + staleness · P_age, where P_score ∝ rank^(-1 / temperature), and
    P_age ∝ the episodes since it was played.

    Attributes:
        size: how many levels are kept, of the highest scores.
        replay: the share of episodes that replay one, once half of the buffer is filled.
        temperature: the lower it is, the more the highest ranks are preferred.
        staleness: the share of replays that go by age, so that old scores are renewed.
    """

    size: int = struct.field(pytree_node=False, default=512)
    replay: float = 0.5
    temperature: float = 0.3
    staleness: float = 0.3

    def __post_init__(self) -> None:
        check_fields(self)

    def init(self, key: jax.Array, rollout: Rollout) -> tuple[None, Buffer]:
        size, rows = self.size, rollout.reward.shape[1]
        levels = {k: jnp.zeros((size, *x.shape[2:]), x.dtype) for k, x in rollout.levels.items()}
        empty = jnp.full(size, -jnp.inf, jnp.float32)
        return None, Buffer(levels, empty, jnp.zeros_like(empty), jnp.zeros((rows, 2), jnp.float32))

    def choose_level(self, buffer: Buffer, level: dict, key: jax.Array) -> dict:
        filled = buffer.scores > -jnp.inf
        by_score = filled * jnp.arange(1.0, self.size + 1) ** (-1 / self.temperature)
        by_age = filled * (buffer.ages + 1)
        chances = (1 - self.staleness) * _shares(by_score) + self.staleness * _shares(by_age)
        whether, which = jax.random.uniform(key, (2,))
        ends = chances.cumsum()
        slot = jnp.searchsorted(ends, (1 - which) * ends[-1])
        replays = (whether < self.replay) & (2 * filled.sum() >= self.size)
        return {k: jnp.where(replays, buffer.levels[k][slot], x) for k, x in level.items()}

    def on_batch(self, params: None, buffer: Buffer, batch: Batch) -> tuple:
        def add(so_far: jax.Array, now: tuple) -> tuple[jax.Array, jax.Array]:
            total = so_far + now[0]
            return jnp.where(now[1][:, None], 0, total), total

        ended = batch.terminated | batch.truncated
        steps = jnp.stack([jnp.abs(batch.advantage), batch.mask], -1, dtype=jnp.float32)
        so_far, totals = jax.lax.scan(add, buffer.so_far, (steps, ended))
        counts = ended & batch.valid & (totals[..., 1] > 0)
        # The last to end, latest first.
        most = min(_MOST_EPISODES, counts.size)
        (back,) = jnp.nonzero(counts.ravel()[::-1], size=most)
        ends = jnp.unravel_index(counts.size - 1 - back, counts.shape)
        is_real, (errors, lengths) = jnp.arange(most) < counts.sum(), totals[ends].T
        scores = jnp.where(is_real, errors / jnp.maximum(lengths, 1), -jnp.inf)

        # A level's latest episode takes the place of its earlier ones.
        levels = {k: jnp.concatenate([x[ends], buffer.levels[k]]) for k, x in batch.levels.items()}
        keys = levels["reset_key"].T
        same = (keys[0, :most, None] == keys[0]) & (keys[1, :most, None] == keys[1])
        same &= is_real[:, None] & (jnp.arange(most)[:, None] < jnp.arange(most + self.size))
        scores = jnp.where(same.any(0), -jnp.inf, jnp.concatenate([scores, buffer.scores]))
        ages = jnp.concatenate([jnp.arange(most), buffer.ages + counts.sum()], dtype=jnp.float32)
        best, kept = jax.lax.top_k(scores, self.size)
        buffer = Buffer({k: x[kept] for k, x in levels.items()}, best, ages[kept], so_far)
        filled = best > -jnp.inf
        score = jnp.where(filled, best, 0).sum() / jnp.maximum(filled.sum(), 1)
        return buffer, batch, {"levels": filled.sum(), "score": score}


def _shares(weights: jax.Array) -> jax.Array:
    return weights / jnp.maximum(weights.sum(), 1)
