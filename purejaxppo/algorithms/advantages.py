"""Credit over time: from rewards and values to advantages and value targets."""

import chex
import jax
import jax.numpy as jnp

from purejaxppo.algorithms.priors import coming_endings
from purejaxppo.config.config import Config
from purejaxppo.networks.policy import Policy
from purejaxppo.speed import backend
from purejaxppo.types import Array, Batch, Scalars, Steps, fields_of


def gae(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    gamma: Array | float,
    gae_lambda: Array | float,
    *,
    weight: Array | float = 1.0,
) -> tuple[Array, Array]:
    """Generalised advantage estimation (Schulman et al., arXiv 1506.02438).

        δ = r + γV′ - V        A = δ + γλ(v′ - V′)        v = V + weight · A

    A prime marks the next step's. Both kinds of ending cut the trace.

    Args:
        reward: r, [T, ...].
        value: V, [T, ...].
        next_value: V′, [T, ...]. Where an episode ended, it values the true last observation.
        terminated: [T, ...]. V′ counts as 0 there.
        truncated: [T, ...]. V′ still counts there.
        gamma: γ, the discount.
        gae_lambda: λ, the trace's decay, as a scalar or [T, ...].
        weight: a scalar or [T, ...]. 0 hides a step from those before it, and min(1, ρ) gives
            V-trace (Espeholt et al., arXiv 1802.01561).

    Returns:
        The advantages A and the value targets v, each [T, ...].
    """
    chex.assert_equal_shape([reward, value, next_value, terminated, truncated])
    error = reward + gamma * jnp.where(terminated, 0.0, next_value) - value
    decay = jnp.where(jnp.logical_or(terminated, truncated), 0.0, gamma * gae_lambda)
    weight = jnp.broadcast_to(weight, error.shape)

    def step(correction: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        error, decay, weight = now
        advantage = error + decay * correction
        return weight * advantage, advantage

    last, steps = jnp.zeros_like(error[0]), (error, decay, weight)
    _, advantage = jax.lax.scan(step, last, steps, reverse=True, unroll=backend.unroll(16))
    return advantage, value + weight * advantage


def make_batch(cfg: Config, settings: Scalars, policy: Policy, steps: Steps) -> Batch:
    """`steps` [T, B] with advantages and targets, in the units of its rewards and values."""
    next_value = steps.next_value if cfg.bootstrap_tail else steps.next_value.at[-1].set(0.0)
    weight = steps.valid.astype(jnp.float32)
    if cfg.advantage == "vtrace":
        log_ratio = policy.outputs(steps).dist.log_prob(steps.action) - steps.log_prob
        weight *= jnp.where(steps.active, jnp.exp(jnp.minimum(log_ratio, 0.0)), 1.0)
    # An inactive agent decides nothing, so the trace passes over its steps undiminished.
    decay = jnp.where(jnp.roll(steps.active, -1, axis=0), settings["gae_lambda"], 1.0)

    endings = steps.terminated, steps.truncated
    advantage, target = gae(
        steps.reward, steps.value, next_value, *endings, settings["gamma"], decay, weight=weight
    )
    mask, prior = steps.valid & steps.active, None
    if cfg.explore_coef is not None:
        prior = coming_endings(steps.ending, steps.terminated | steps.truncated, cfg.explore_steps)
    return Batch(
        **fields_of(steps, Steps),
        advantage=jnp.where(mask, advantage, 0.0),
        target=target,
        mask=mask,
        prior=prior,
        extras={},
    )
