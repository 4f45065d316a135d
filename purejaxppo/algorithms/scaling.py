"""The units of rewards, values and advantages: `normalize_reward`, `normalize_value` and others.

This has a twin in `kernels/cpp/objective.h`. Before you edit it, read `kernels/twins.py`.
"""

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo import devices
from purejaxppo.config.config import Config
from purejaxppo.maths.statistics import Moments, masked_moments, standardize
from purejaxppo.speed import backend
from purejaxppo.trees import select
from purejaxppo.types import Array, Batch, Scalars, Steps

# For each update. Moving moments then follow about the last hundred rollouts.
_DECAY = 0.99
_CALM, _LONG_CALM = 0.01, 8  # a share of the moving variance, and rollouts in a row


def scale_rewards(
    steps: Steps, settings: Scalars, moments: Moments | None, returns: Array | None
) -> tuple[Steps, Moments | None, Array | None]:
    """r · reward_scale / deviation(G), with the new moments of G and its last values [B]."""
    reward = steps.reward
    if moments is not None and returns is not None:
        done = steps.terminated | steps.truncated
        returns, each = running_returns(returns, reward, done, settings["gamma"])
        moments = moments.update(each, steps.valid)
        reward = reward / moments.scale
    return steps.replace(reward=reward * settings.get("reward_scale", 1.0)), moments, returns


def running_returns(
    so_far: Array, reward: Array, done: Array, gamma: Array | float
) -> tuple[Array, Array]:
    """G = γG + r, from 0 in each episode. Gives what the next rollout starts from, and each G."""

    def step(so_far: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, done = now
        total = gamma * so_far + reward
        return jnp.where(done, 0.0, total), total

    return jax.lax.scan(step, so_far, (reward, done), unroll=backend.unroll(16))


def updated_value_moments(moments: Moments | None, batch: Batch) -> Moments | None:
    """The moving moments of the value targets, or None without `normalize_value`."""
    return moments and moments.update(batch.target, batch.valid, _DECAY)


def in_critic_units(batch: Batch, valued_with: Moments | None, fit_with: Moments | None) -> Batch:
    """For `normalize_value`: `value` as the critic gave it, and `target` as it shall give it."""
    if valued_with is None or fit_with is None:
        return batch
    return batch.replace(
        value=(batch.value - valued_with.mean) / valued_with.scale,
        target=(batch.target - fit_with.mean) / fit_with.scale,
    )


class Spread(struct.PyTreeNode):
    """The moving variance of the advantages."""

    var: Array
    count: Array  # of the rollouts in it, decayed
    calm: Array  # the rollouts in a row whose own was far below it

    @classmethod
    def create(cls) -> "Spread":
        """With no weight."""
        return cls(jnp.float32(1), jnp.float32(0), jnp.int32(0))

    def updated(self, variance: Array) -> "Spread":
        """A prize comes again. After a long calm it was a glitch, and the average starts anew."""
        calm = jnp.where(variance < _CALM * self.var, self.calm + 1, 0)
        count = jnp.where(calm >= _LONG_CALM, 0, _DECAY * self.count) + 1
        moved = Spread((1 - 1 / count) * self.var + variance / count, count, calm % _LONG_CALM)
        return select(jnp.isfinite(variance), moved, self)


def with_running_advantages(batch: Batch, spread: Spread | None) -> tuple[Batch, Spread | None]:
    """(A - mean) / max(deviation, moving deviation), and the new spread.

    By its own deviation alone, a rollout without a rare prize would count as much as one with it.
    """
    if spread is None or batch.mask.size * devices.number() == 1:  # centring erases a lone one
        return batch, spread
    mean, variance = masked_moments(batch.advantage, batch.mask)
    spread = spread.updated(variance)
    deviation = jnp.sqrt(jnp.maximum(variance, spread.var)) + 1e-8
    advantage = jnp.where(batch.mask, (batch.advantage - mean) / deviation, 0)
    return batch.replace(advantage=advantage), spread


def in_new_units(
    advantages: Spread | None, before: Moments | None, now: Moments | None
) -> Spread | None:
    """The advantages' spread, after the moments of the rewards went from `before` to `now`.

    A huge prize makes the rewards' scale leap. Left in the old units, the variance would dwarf all
    later ones. Its decay follows a mere drift.
    """
    if advantages is None or before is None or now is None:
        return advantages
    change = before.scale / now.scale
    return advantages.replace(var=advantages.var * jnp.where(change < 0.5, jnp.square(change), 1))


def with_standard_advantages(cfg: Config, over: str, batch: Batch) -> Batch:
    """Advantages of mean 0 and deviation 1, if `normalize_advantages` is `over`."""
    if cfg.normalize_advantages != over:
        return batch
    return batch.replace(
        advantage=jnp.where(batch.mask, standardize(batch.advantage, batch.mask), 0)
    )
