"""Symmetry, by a loss (Yu et al., arXiv 1801.08093) and by learning from mirrored samples."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.config.built_ins import check_fields
from purejaxppo.extensions.common import mean
from purejaxppo.networks.policy import Policy
from purejaxppo.types import Batch, Outputs, Rollout


@struct.dataclass
class Mirror:
    """For a task that is the same in a mirror, as walking is with left and right swapped.

    The loss gains coef · ‖μ(Ms) - Mμ(s)‖², with μ the mean action. For discrete actions that is
    the squared difference between log π(Ma|Ms) and log π(a|s).

    Attributes:
        obs: mirrors one raw observation.
        action: mirrors one action. A Box's is on the unit scale, where its bounds lie at ±1.
        coef: the symmetry loss's weight.
        samples: the weight of PPO's own loss on the mirrored samples.
    """

    obs: Callable = struct.field(pytree_node=False, kw_only=True)
    action: Callable = struct.field(pytree_node=False, kw_only=True)
    coef: float = 1.0
    samples: float = 1.0

    def __post_init__(self) -> None:
        check_fields(self)

    def init(self, key: jax.Array, rollout: Rollout) -> tuple[None, Any]:
        """The state is the networks' memory of the mirrored episodes, if they have one."""
        return None, rollout.carry

    def on_batch(self, params: None, carry: Any, batch: Batch, policy: Policy) -> tuple:
        if not jax.tree.leaves(carry):
            return carry, batch, {}
        first = jax.tree.map(lambda x: x[None], carry)
        obs = jax.vmap(jax.vmap(self.obs))(batch.obs)
        carry = policy.remembered(obs, carry, batch.start, batch.happened)
        return carry, batch.replace(extras={"carry": first}), {}

    def loss(
        self,
        params: Any,
        state: Any,
        batch: Batch,
        outputs: Outputs,
        key: jax.Array,
        settings: dict,
    ) -> tuple[jax.Array, dict]:
        dist, flip = outputs.dist, jax.vmap(jax.vmap(self.action))
        if hasattr(dist, "discrete"):
            raise ValueError("Mirror cannot mirror an action that mixes a Box with choices.")
        obs = jax.vmap(jax.vmap(self.obs))(batch.obs)
        carry = jax.tree.map(lambda x: x[0], batch.extras.get("carry", batch.carry))
        mirrored = outputs.on(obs, action_mask=self._mask(batch), carry=carry)
        if hasattr(dist, "unit"):  # a Box. Only a Beta's samples are not centred on 0
            centre = 0.5 if hasattr(dist, "alpha") else 0.0
            action = flip(batch.action - centre) + centre
            gap = dist.unit(mirrored.dist.mode()) - flip(dist.unit(dist.mode()))
            asymmetry = mean(jnp.square(gap).sum(-1), batch.mask)
        else:
            action = flip(batch.action)
            gap = mirrored.dist.log_prob(action) - dist.log_prob(batch.action)
            asymmetry = mean(jnp.square(gap), batch.mask)

        # A mirrored sample starts at ρ = 1 only once the policy is symmetric, so ρ is bounded.
        log_ratio = jnp.where(batch.mask, mirrored.dist.log_prob(action) - batch.log_prob, 0)
        ratio, clip = jnp.exp(jnp.minimum(log_ratio, 1)), settings.get("clip_eps", jnp.inf)
        gain = jnp.minimum(
            ratio * batch.advantage, ratio.clip(1 - clip, 1 + clip) * batch.advantage
        )
        error = 0.5 * jnp.square(mirrored.value - batch.target)
        usual = settings["vf_coef"] * mean(error, batch.valid) - mean(gain, batch.mask)
        return self.coef * asymmetry + self.samples * usual, {"asymmetry": asymmetry}

    def _mask(self, batch: Batch) -> jax.Array | None:
        if batch.action_mask is None:
            return None
        if batch.action.ndim > 2:
            raise ValueError("Mirror cannot mirror the action mask of a MultiDiscrete.")
        return batch.action_mask[
            ..., jax.vmap(self.action)(jnp.arange(batch.action_mask.shape[-1]))
        ]
