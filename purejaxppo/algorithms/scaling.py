"""The units of rewards, values and advantages: `normalize_reward`, `normalize_value` and others.

This has a twin in `kernels/cpp/objective.h`. Before you edit it, read `kernels/twins.py`.
"""

import jax
import jax.numpy as jnp

from purejaxppo import devices
from purejaxppo.config.config import Config
from purejaxppo.maths.statistics import Moments, masked_moments, standardize
from purejaxppo.speed import backend
from purejaxppo.trees import select
from purejaxppo.types import Array, Batch, Scalars, Steps

# For each update. Moving moments then follow about the last hundred rollouts.
_DECAY = 0.99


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


def with_running_advantages(batch: Batch, moments: Moments | None) -> tuple[Batch, Moments | None]:
    """(A - mean) / max(deviation, moving deviation), and the new moving moments.

    By its own deviation alone, a rollout without a rare prize would count as much as one with it.
    """
    if moments is None or batch.mask.size * devices.number() == 1:  # centring erases a lone one
        return batch, moments
    mean, variance = masked_moments(batch.advantage, batch.mask)
    # `Moments.update` would take the prize for an outlier.
    count = _DECAY * moments.count + 1
    var = (1 - 1 / count) * moments.var + variance / count
    moved = moments.replace(var=var, count=count)
    moments = select(jnp.isfinite(variance), moved, moments)
    deviation = jnp.sqrt(jnp.maximum(variance, moments.var)) + 1e-8
    advantage = jnp.where(batch.mask, (batch.advantage - mean) / deviation, 0)
    return batch.replace(advantage=advantage), moments


def in_new_units(
    advantages: Moments | None, before: Moments | None, now: Moments | None
) -> Moments | None:
    """The advantages' moments, after those of the rewards went from `before` to `now`.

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
