"""Credit over time. Every array is [T, ...], and every function is one scan over T."""

import chex
import jax
import jax.numpy as jnp

from purejaxppo.maths import backend
from purejaxppo.types import Array

_UNROLL = 16


def estimate_advantages(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    gamma: Array | float,
    lam: Array | float,
    weight: Array | float = 1.0,
) -> tuple[Array, Array]:
    """Advantages A and value targets v: GAE (arXiv 1506.02438), or V-trace (arXiv 1802.01561).

        δ = r + γV′ - V        A = δ + γλ(v′ - V′)        v = V + weight · A

    `next_value` is V′. Where the episode ended it is the value of the true last observation, and
    termination replaces it by 0. Both endings cut the trace. A weight of 1 is GAE, and min(1, ρ)
    is V-trace; a weight of 0 hides a step from those before it.
    """
    chex.assert_equal_shape([reward, value, next_value, terminated, truncated])
    error = reward + gamma * jnp.where(terminated, 0.0, next_value) - value
    decay = jnp.where(terminated | truncated, 0.0, gamma * lam)
    weight = jnp.broadcast_to(weight, error.shape)

    def step(correction: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        error, decay, weight = now
        advantage = error + decay * correction
        return weight * advantage, advantage

    _, advantage = jax.lax.scan(
        step,
        jnp.zeros_like(error[0]),
        (error, decay, weight),
        reverse=True,
        unroll=backend.unroll(_UNROLL),
    )
    return advantage, value + weight * advantage


def running_returns(
    so_far: Array, reward: Array, done: Array, gamma: Array | float
) -> tuple[Array, Array]:
    """G = γG + r, from 0 in each episode. Gives what the next rollout starts from, and each G."""

    def step(so_far: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, done = now
        total = gamma * so_far + reward
        return jnp.where(done, 0.0, total), total

    return jax.lax.scan(step, so_far, (reward, done), unroll=backend.unroll(_UNROLL))


def coming_endings(ending: Array, done: Array, horizon: int) -> Array:
    """For an episode's last `horizon` steps, the label of its ending. For other steps, 0."""

    def step(ahead: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[tuple, Array]:
        ending, done = now
        label, distance = jnp.where(done, ending, ahead[0]), jnp.where(done, 0, ahead[1] + 1)
        return (label, distance), jnp.where(distance < horizon, label, 0)

    nothing = jnp.zeros_like(ending[0])
    return jax.lax.scan(step, (nothing, nothing), (ending, done), reverse=True)[1]
