"""Steps at which a simulator gave huge numbers are left out, as those with a NaN are.

What is huge depends on the task, so this is decided once the whole rollout is known.
"""

import functools

import jax
import jax.numpy as jnp

from purejaxppo.maths.outliers import OBSERVATION, REWARD, are_prizes, explosion_limit
from purejaxppo.trees import select, zeros_like
from purejaxppo.types import Array, PyTree, Report, TimeStep


def without_explosions(
    obs: PyTree, now: TimeStep, reports: Report
) -> tuple[PyTree, TimeStep, Report]:
    """`obs` is what the agents saw before each step. Every array is [T, instances, ...]."""
    reward, before, after = jnp.abs(now.reward).max(2), _largest(obs), _largest(now.obs)
    reward_limit = explosion_limit(reward, REWARD)
    huge = reward > reward_limit
    # A simulator that stays exploded is one fault, however many steps it lasts.
    lasting = jnp.roll(huge & ~now.terminated & ~now.truncated, 1, axis=0)
    faulty = ~are_prizes((huge & ~lasting).sum(), huge.size)
    exploded = huge & faulty
    if before is not None and after is not None:
        exploded |= jnp.maximum(before, after) > explosion_limit(after, OBSERVATION)
        obs = select(exploded, zeros_like(obs), obs)

    now = now.replace(
        # Learning takes a prize at the limit, which float32 can square. The reports have it whole.
        reward=jnp.where(exploded[..., None], 0, now.reward.clip(-reward_limit, reward_limit)),
        terminated=now.terminated | exploded,
        truncated=now.truncated & ~exploded,
        ending=jnp.where(exploded, 0, now.ending),
    )
    # An episode may have exploded in an earlier rollout, and then only its return shows it.
    spoilt = exploded | (faulty & (jnp.abs(reports.episode_return_sum) > reward_limit))
    episodes = reports.replace(info={})
    reports = select(spoilt, zeros_like(episodes), episodes).replace(
        env_errors=reports.env_errors | exploded, info=reports.info
    )
    return obs, now, reports


def _largest(tree: PyTree) -> Array | None:
    """The largest size of any float in each step of each instance."""
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating) and x.size]
    sizes = [jnp.abs(x).max(tuple(range(2, x.ndim))).astype(jnp.float32) for x in floats]
    return functools.reduce(jnp.maximum, sizes) if sizes else None
