"""A limit on a cost, by a multiplier under PI control (Stooke et al., arXiv 2007.03964)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.algorithms.advantages import gae
from purejaxppo.config.built_ins import check_fields
from purejaxppo.extensions.common import MLP, mean, named
from purejaxppo.networks.policy import Policy
from purejaxppo.types import Batch, Metrics, Outputs, Rollout

_NEXT_TO_NOTHING = 0.01  # of one step's cost


class LagrangianState(NamedTuple):
    multiplier: Any = 0.0
    integral: Any = 0.0  # of the relative excess
    scale: Any = 1.0  # of the cost's values, which the cost critic's output is in units of


@struct.dataclass
class Lagrangian:
    """Keeps the mean sum of `info[cost]` over an episode under `limit`.

        A ← (A - λ·A_cost) / (1 + λ), with each advantage divided by its own deviation
        λ = gain · e + rate · Σe, never below 0, with e the excess as a share of the limit

    Attributes:
        limit: on the cost of an episode.
        cost: its name in the environment's `info`.
        rate: how fast λ follows a lasting excess.
        gain: how much λ answers the present one, which damps its swings.
        width: of the cost critic's layers.
    """

    limit: float = struct.field(kw_only=True)
    cost: str = struct.field(pytree_node=False, default="cost")
    rate: float = 0.1
    gain: float = 0.5
    width: int = struct.field(pytree_node=False, default=64)

    def __post_init__(self) -> None:
        check_fields(self)

    def init(self, key: jax.Array, rollout: Rollout, policy: Policy) -> tuple[Any, LagrangianState]:
        named(rollout.info, self.cost, "Lagrangian")
        return MLP(self.width, 1).init(key, policy.inputs(rollout.obs)[0, 0]), LagrangianState()

    def on_batch(
        self, params: Any, state: LagrangianState, batch: Batch, policy: Policy, settings: dict
    ) -> tuple:
        values = (
            state.scale * self._critic(params, policy, x) for x in (batch.obs, batch.next_obs)
        )
        cost_advantage, target = gae(
            batch.info[self.cost],
            next(values),
            next(values),
            batch.terminated,
            batch.truncated,
            settings["gamma"],
            settings["gae_lambda"],
            weight=batch.valid,
        )
        gain, pain = (_standard(x, batch.mask) for x in (batch.advantage, cost_advantage))
        pain *= self._weight(batch.info[self.cost], batch.valid)
        advantage = (gain - state.multiplier * pain) / (1 + state.multiplier)
        scale = 0.9 * state.scale + 0.1 * jnp.sqrt(mean(jnp.square(target), batch.valid) + 1e-12)
        batch = batch.replace(advantage=advantage, extras={"cost_target": target / scale})
        return state._replace(scale=scale), batch, {"multiplier": state.multiplier}

    def loss(
        self, params: Any, state: Any, batch: Batch, _: Outputs, key: jax.Array, policy: Policy
    ) -> tuple[jax.Array, dict]:
        error = self._critic(params, policy, batch.obs) - batch.extras["cost_target"]
        return mean(0.5 * jnp.square(error), batch.valid), {}

    def on_update(self, state: LagrangianState, metrics: Metrics) -> tuple[LagrangianState, dict]:
        episodes = metrics.episode_count
        cost = metrics.episode_info_sum[self.cost] / jnp.maximum(episodes, 1)
        excess = jnp.clip((cost - self.limit) / (jnp.abs(self.limit) + 1e-12), -1, 1)
        excess = jnp.where((self.limit == 0) & (cost == 0), -1, excess)  # or λ could never fall
        integral = jnp.maximum(state.integral + self.rate * excess, 0)
        new = state._replace(
            multiplier=jnp.maximum(integral + self.gain * excess, 0), integral=integral
        )
        return jax.tree.map(lambda new, old: jnp.where(episodes > 0, new, old), new, state), {}

    def _weight(self, cost: jax.Array, valid: jax.Array) -> jax.Array:
        """1, unless the limit allows next to no cost. Then λ grows high while costs grow rare.

        Standardised, those few would be huge and drown the reward, so each keeps a size near 1.
        """
        costly = valid & (cost != 0)
        is_strict = jnp.abs(self.limit) <= _NEXT_TO_NOTHING * mean(jnp.abs(cost), costly)
        return jnp.where(is_strict | ~costly.any(), jnp.sqrt(mean(costly, valid)), 1)

    def _critic(self, params: Any, policy: Policy, obs: Any) -> jax.Array:
        return jnp.asarray(MLP(self.width, 1).apply(params, policy.inputs(obs)))[..., 0]


def _standard(x: jax.Array, mask: jax.Array) -> jax.Array:
    x = jnp.where(mask, x - mean(x, mask), 0)
    return x / (jnp.sqrt(mean(jnp.square(x), mask)) + 1e-8)
