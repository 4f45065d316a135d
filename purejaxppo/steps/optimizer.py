"""One optimiser for all parameters, or one each for actor and critic."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from purejaxppo.types import Array, PyTree, Scalars

MakeOptimizer = Callable[[Any], optax.GradientTransformation]
Packed = dict[str, PyTree]  # each group's parameters, by the name of its rate


@dataclasses.dataclass(frozen=True)
class Optimizer:
    groups: Mapping[str, tuple[str, ...]]  # the setting that holds a rate: the networks it trains
    custom: MakeOptimizer | None

    def pack(self, params: PyTree) -> tuple[Packed, Callable[[Packed], PyTree]]:
        """The parameters as `step` takes them, and the way back.

        Adam is elementwise, and much faster on one flat vector. A user's optimiser gets names.
        """
        packed, unravel = {}, {}
        for rate, roles in self.groups.items():
            own = {role: params[role] for role in roles}
            packed[rate], unravel[rate] = (own, dict) if self.custom else ravel_pytree(own)

        def unpack(packed: Packed) -> PyTree:
            return params | {
                k: v for rate in packed for k, v in unravel[rate](packed[rate]).items()
            }

        return packed, unpack

    def init(self, params: PyTree) -> PyTree:
        transform = self._transform(1.0, {"adam_eps": 1.0})  # neither shapes the state
        return {rate: transform.init(own) for rate, own in self.pack(params)[0].items()}

    def step(
        self, params: Packed, state: PyTree, grads: Packed, rates: Scalars, settings: Scalars
    ) -> tuple[Packed, PyTree, Array]:
        """New parameters and state, and the gradient's norm before clipping."""
        params, state, norms = dict(params), dict(state), []
        for rate, gradient in grads.items():
            norms.append(optax.tree.norm(gradient))
            if "max_grad_norm" in settings:
                limit = settings["max_grad_norm"]
                gradient = optax.tree.scale(limit / jnp.maximum(norms[-1], limit), gradient)
            transform = self._transform(rates[rate], settings)
            updates, state[rate] = transform.update(gradient, state[rate], params[rate])
            params[rate] = optax.apply_updates(params[rate], updates)
        return params, state, norms[0] if len(norms) == 1 else jnp.hypot(*norms)

    def _transform(self, rate: Any, settings: Mapping[str, Any]) -> optax.GradientTransformation:
        return self.custom(rate) if self.custom else optax.adam(rate, eps=settings["adam_eps"])
