"""TRPO's update rule (arXiv 1502.05477): one constrained step of the actor, then the critic."""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from purejaxppo.maths.keys import derive
from purejaxppo.maths.trust_region import line_search, natural_step
from purejaxppo.settings.config import Config
from purejaxppo.steps.objective import Terms
from purejaxppo.steps.optimizer import MakeOptimizer, Optimizer
from purejaxppo.steps.ppo import Descent, DescentState
from purejaxppo.steps.rule import Context, UpdateRule
from purejaxppo.types import Array, Batch, PyTree, Scalars


def trpo(cfg: Config, custom: MakeOptimizer | None) -> UpdateRule:
    critic = Descent(
        cfg,
        Optimizer({"critic_lr": ("critic",)}, custom),
        lambda terms: (terms.critic + terms.extra, {"value_loss": terms.value_loss}),
    )

    def update(
        params: PyTree, state: DescentState, batch: Batch, context: Context
    ) -> tuple[PyTree, DescentState, Scalars]:
        old, unravel = ravel_pytree(params["actor"])
        max_kl, damping = context.settings["max_kl"], context.settings["cg_damping"]
        # One key throughout, so that the line search compares like with like.
        key = derive(context.key, 2)

        def terms(actor: Array) -> Terms:
            return context.objective.terms({**params, "actor": unravel(actor)}, batch, key)

        def surrogate(terms: Terms) -> Array:
            return -(terms.actor + terms.extra)

        before, gradient = jax.value_and_grad(lambda actor: surrogate(terms(actor)))(old)
        step = natural_step(lambda x: terms(x).kl, old, gradient, max_kl, damping, cfg.cg_steps)

        def qualifies(fraction: Array) -> Array:
            tried = terms(old + fraction * step)
            return (surrogate(tried) > before) & (tried.kl <= max_kl)

        fraction = line_search(qualifies)
        new = jnp.where(fraction > 0, old + fraction * step, old)
        after = terms(new)

        params, state, fitted = critic.update(
            {**params, "actor": unravel(new)}, state, batch, context
        )
        own = {"grad_norm": jnp.linalg.norm(gradient), "kl": after.kl, "step_fraction": fraction}
        return params, state, {**after.metrics, **fitted, **own}

    return UpdateRule(critic.init, update)
