"""TRPO's update (Schulman et al., arXiv 1502.05477): one constrained step, then the critic."""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from purejaxppo.algorithms.loss import Loss
from purejaxppo.algorithms.optimizer import OptimizerState
from purejaxppo.algorithms.ppo import PPO
from purejaxppo.algorithms.update_rule import Context
from purejaxppo.maths.trust_region import line_search, natural_step
from purejaxppo.speed.keys import derive
from purejaxppo.types import Array, Batch, PyTree, Scalars


class TRPO(PPO):
    """It keeps PPO's epochs, for the critic alone."""

    def update(
        self, params: PyTree, state: OptimizerState, batch: Batch, context: Context
    ) -> tuple[PyTree, OptimizerState, Scalars]:
        """Maximise the surrogate on the whole batch [T, B], subject to KL(old‖new) ≤ max_kl."""
        old, unravel = ravel_pytree(params["actor"])
        max_kl, damping = context.settings["max_kl"], context.settings["cg_damping"]
        # One key throughout, so that the line search compares like with like.
        key = derive(context.key, 2)

        def loss(actor: Array) -> Loss:
            return context.objective({**params, "actor": unravel(actor)}, batch, key)

        def surrogate(loss: Loss) -> Array:
            return -(loss.actor + loss.added)

        before, gradient = jax.value_and_grad(lambda actor: surrogate(loss(actor)))(old)
        step = natural_step(lambda x: loss(x).kl, old, gradient, max_kl, damping, self.cfg.cg_steps)

        def qualifies(fraction: Array) -> Array:
            tried = loss(old + fraction * step)
            return (surrogate(tried) > before) & (tried.kl <= max_kl)

        fraction = line_search(qualifies)
        new = jnp.where(fraction > 0, old + fraction * step, old)
        after = loss(new)

        params = {**params, "actor": unravel(new)}
        params, state, fitted = super().update(params, state, batch, context)
        norms = dict.fromkeys(("grad_norm", "actor_grad_norm"), jnp.linalg.norm(gradient))
        own = norms | {"kl": after.kl, "step_fraction": fraction}
        return params, state, {**after.metrics, **fitted, **own}

    def descended(self, loss: Loss) -> tuple[Array, Scalars]:
        """The critic's part."""
        return loss.critic + loss.added, {"value_loss": loss.metrics["value_loss"]}
