"""One optimiser for all parameters, or one each for actor and critic."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import optax

from purejaxppo.types import Array, PyTree, Scalars

MakeOptimizer = Callable[[Any], optax.GradientTransformation]


@dataclasses.dataclass(frozen=True)
class Optimizer:
    groups: Mapping[str, tuple[str, ...]]  # the setting that holds a rate: the networks it trains
    custom: MakeOptimizer | None

    def init(self, params: PyTree) -> PyTree:
        transform = self._transform(1.0, {"adam_eps": 1.0})  # neither shapes the state
        return {rate: transform.init(_only(params, roles)) for rate, roles in self.groups.items()}

    def step(
        self, params: PyTree, state: PyTree, grads: PyTree, rates: Scalars, settings: Scalars
    ) -> tuple[PyTree, PyTree, Array]:
        """New parameters and state, and the gradient's norm before clipping."""
        params, state, norms = dict(params), dict(state), []
        for rate, roles in self.groups.items():
            own, gradient = _only(params, roles), _only(grads, roles)
            norms.append(optax.tree.norm(gradient))
            if "max_grad_norm" in settings:
                limit = settings["max_grad_norm"]
                clipped = optax.tree.scale(limit / jnp.maximum(norms[-1], limit), gradient)
                gradient = optax.tree.cast_like(clipped, gradient)  # a user's may be bfloat16
            transform = self._transform(rates[rate], settings)
            updates, state[rate] = transform.update(gradient, state[rate], own)
            params |= optax.apply_updates(own, updates)
        return params, state, norms[0] if len(norms) == 1 else jnp.hypot(*norms)

    def _transform(self, rate: Any, settings: Mapping[str, Any]) -> optax.GradientTransformation:
        return self.custom(rate) if self.custom else optax.adam(rate, eps=settings["adam_eps"])


def _only(tree: PyTree, roles: tuple[str, ...]) -> PyTree:
    return {role: tree[role] for role in roles}
