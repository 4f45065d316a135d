"""A novelty bonus by random network distillation (Burda et al., arXiv 1810.12894)."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo import Batch, Outputs, Policy, Rollout
from purejaxppo.extensions.common import MLP, mean


@struct.dataclass
class RND:
    """A predictor learns to copy a fixed random network, and errs most on what it has rarely seen.

        r ← r + coef · e / (mean of e over the rollout)        e = ‖predictor(s′) - target(s′)‖²

    Attributes:
        coef: the bonus of a step of average novelty, in the environment's reward units.
        width: of both networks' layers.
    """

    coef: float = 0.05
    width: int = struct.field(pytree_node=False, default=64)

    def init(self, key: jax.Array, rollout: Rollout, policy: Policy) -> tuple[Any, Any]:
        """The predictor is trained, and the target is state that never changes."""
        network, inputs = MLP(self.width, self.width), policy.inputs(rollout.obs)[0, 0]
        predictor, target = (network.init(own, inputs) for own in jax.random.split(key))
        return predictor, target

    def on_rollout(self, params: Any, target: Any, rollout: Rollout, policy: Policy) -> tuple:
        error = self._error(params, target, policy.inputs(rollout.next_obs))
        usual = mean(error, rollout.valid)
        bonus = jnp.where(rollout.valid, self.coef * error / (usual + 1e-12), 0)
        return target, rollout.replace(reward=rollout.reward + bonus), {"novelty": usual}

    def loss(
        self, params: Any, target: Any, batch: Batch, _: Outputs, key: jax.Array, policy: Policy
    ) -> tuple[jax.Array, dict]:
        return mean(self._error(params, target, policy.inputs(batch.next_obs)), batch.valid), {}

    def _error(self, params: Any, target: Any, inputs: jax.Array) -> jax.Array:
        network = MLP(self.width, self.width)
        guess, truth = (jnp.asarray(network.apply(own, inputs)) for own in (params, target))
        return jnp.square(guess - truth).mean(-1)
