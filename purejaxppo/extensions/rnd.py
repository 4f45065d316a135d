"""A novelty bonus by random network distillation (Burda et al., arXiv 1810.12894)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.config.built_ins import check_fields
from purejaxppo.extensions.common import MLP, mean
from purejaxppo.networks.policy import Policy
from purejaxppo.types import Batch, Outputs, Rollout


class RNDState(NamedTuple):
    target: Any  # the random network's parameters
    usual: Any = 0.0  # the mean error over the run so far
    rollouts: Any = 0


@struct.dataclass
class RND:
    """A predictor learns to copy a fixed random network, and errs most on what it has rarely seen.

        r ← r + coef · e / (mean of e over the run)        e = ‖predictor(s′) - target(s′)‖²

    Attributes:
        coef: the bonus of a step of average novelty, in the environment's reward units.
        width: of both networks' layers.
    """

    coef: float = 0.02
    width: int = struct.field(pytree_node=False, default=64)

    def __post_init__(self) -> None:
        check_fields(self)

    def init(self, key: jax.Array, rollout: Rollout, policy: Policy) -> tuple[Any, RNDState]:
        network, inputs = MLP(self.width, self.width), policy.inputs(rollout.obs)[0, 0]
        predictor, target = (network.init(own, inputs) for own in jax.random.split(key))
        return predictor, RNDState(target)

    def on_rollout(self, params: Any, state: RNDState, rollout: Rollout, policy: Policy) -> tuple:
        guess, truth = (self._features(x, policy, rollout) for x in (params, state.target))
        error = jnp.square(guess - truth).mean(-1)
        novelty, rollouts = mean(error, rollout.valid), state.rollouts + 1
        usual = state.usual + (novelty - state.usual) / rollouts
        bonus = jnp.where(rollout.valid, self.coef * error / (usual + 1e-12), 0)
        rollout = rollout.replace(reward=rollout.reward + bonus)
        return RNDState(state.target, usual, rollouts), rollout, {"novelty": novelty}

    def on_batch(self, params: Any, state: RNDState, batch: Batch, policy: Policy) -> tuple:
        """The target never changes, so it runs once for all epochs."""
        truth = self._features(state.target, policy, batch)
        return state, batch.replace(extras={"target_features": truth}), {}

    def loss(
        self, params: Any, state: RNDState, batch: Batch, _: Outputs, key: jax.Array, policy: Policy
    ) -> tuple[jax.Array, dict]:
        gap = self._features(params, policy, batch) - batch.extras["target_features"]
        return mean(jnp.square(gap).mean(-1), batch.valid), {}

    def _features(self, params: Any, policy: Policy, steps: Rollout | Batch) -> jax.Array:
        return jnp.asarray(MLP(self.width, self.width).apply(params, policy.inputs(steps.next_obs)))
