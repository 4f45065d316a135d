"""From a rollout to a batch: scaled rewards, advantages and value targets."""

import jax.numpy as jnp

from purejaxppo.maths.advantages import coming_endings, estimate_advantages, running_returns
from purejaxppo.maths.statistics import Moments, standardize
from purejaxppo.parts.policy import Policy
from purejaxppo.settings.config import Config
from purejaxppo.types import Array, Batch, Scalars, Steps, fields_of

# For each update. The moments of the value targets then follow about the last hundred rollouts.
VALUE_DECAY = 0.99


def scale_rewards(
    steps: Steps, settings: Scalars, moments: Moments | None, returns: Array | None
) -> tuple[Steps, Moments | None, Array | None]:
    """The steps in the learner's reward units, with the new moments and running returns."""
    reward = steps.reward
    if moments is not None and returns is not None:
        done = steps.terminated | steps.truncated
        returns, each = running_returns(returns, reward, done, settings["gamma"])
        moments = moments.update(each, steps.valid)
        reward = reward / moments.scale
    return steps.replace(reward=reward * settings.get("reward_scale", 1.0)), moments, returns


def make_batch(cfg: Config, settings: Scalars, policy: Policy, steps: Steps) -> Batch:
    """Advantages and targets, in reward units, from the values that `steps` holds."""
    next_value = steps.next_value if cfg.bootstrap_tail else steps.next_value.at[-1].set(0.0)
    weight = steps.valid.astype(jnp.float32)
    if cfg.advantage == "vtrace":
        log_ratio = policy.outputs(steps).dist.log_prob(steps.action) - steps.log_prob
        weight *= jnp.where(steps.active, jnp.exp(jnp.minimum(log_ratio, 0.0)), 1.0)
    # An inactive agent decides nothing, so the trace passes over its steps undiminished.
    lam = jnp.where(jnp.roll(steps.active, -1, axis=0), settings["gae_lambda"], 1.0)

    advantage, target = estimate_advantages(
        steps.reward,
        steps.value,
        next_value,
        steps.terminated,
        steps.truncated,
        settings["gamma"],
        lam,
        weight,
    )
    mask = steps.valid & steps.active
    if cfg.normalize_advantages == "batch":
        advantage = standardize(advantage, mask)
    prior = None
    if cfg.explore_coef is not None:
        prior = coming_endings(steps.ending, steps.terminated | steps.truncated, cfg.explore_steps)
    return Batch(
        **fields_of(steps, Steps),
        advantage=jnp.where(mask, advantage, 0.0),
        target=target,
        mask=mask,
        prior=prior,
    )


def in_critic_units(batch: Batch, valued_with: Moments | None, fit_with: Moments | None) -> Batch:
    """For `normalize_value`: `value` as the critic gave it, and `target` as it shall give it."""
    if valued_with is None or fit_with is None:
        return batch
    return batch.replace(
        value=(batch.value - valued_with.mean) / valued_with.scale,
        target=(batch.target - fit_with.mean) / fit_with.scale,
    )
