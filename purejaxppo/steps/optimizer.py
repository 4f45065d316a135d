"""One optimiser for all parameters, or one each for actor and critic."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.flatten_util import ravel_pytree

from purejaxppo.types import Array, PyTree, Scalars

MakeOptimizer = Callable[[Any], optax.GradientTransformation]
Packed = dict[str, PyTree]  # each group's parameters, by the name of its rate


class Weights(struct.PyTreeNode):
    """The parameters, as they pass from one gradient step to the next.

    Adam is elementwise, and much faster on one flat vector than leaf by leaf. A bias is read in
    place from that vector, but a matmul needs its kernel as an array of its own. Those are cut out
    after a step, not before the next: with over eight small jobs ready at once, XLA's CPU runtime
    hands half to another thread, and that costs a small network a third of its time.
    """

    packed: Packed
    kernels: PyTree
    unpack: Callable[[Packed], PyTree] = struct.field(pytree_node=False)

    @classmethod
    def of(cls, packed: Packed, unpack: Callable[[Packed], PyTree]) -> "Weights":
        return cls(
            packed, jax.tree.map(lambda x: x if x.ndim > 1 else None, unpack(packed)), unpack
        )

    @property
    def params(self) -> PyTree:
        read = self.unpack(self.packed)
        return jax.tree.map(lambda x, kernel: x if kernel is None else kernel, read, self.kernels)


@dataclasses.dataclass(frozen=True)
class Optimizer:
    groups: Mapping[str, tuple[str, ...]]  # the setting that holds a rate: the networks it trains
    custom: MakeOptimizer | None

    def init(self, params: PyTree) -> PyTree:
        transform = self._transform(1.0, {"adam_eps": 1.0})  # neither shapes the state
        return {rate: transform.init(own) for rate, own in self.weights(params).packed.items()}

    def weights(self, params: PyTree) -> Weights:
        packed: Packed = {}
        unravel: dict[str, Callable] = {}
        for rate, roles in self.groups.items():
            own = {role: params[role] for role in roles}
            # A user's optimiser may mask or scale by name, so it gets the tree.
            packed[rate], unravel[rate] = (own, dict) if self.custom else ravel_pytree(own)

        def unpack(packed: Packed) -> PyTree:
            return functools.reduce(
                operator.or_, (unravel[k](v) for k, v in packed.items()), params
            )

        return Weights.of(packed, unpack)

    def named(self, state: PyTree, params: PyTree) -> PyTree:
        """`state` with each flat vector as the tree of parameters that it stands for."""
        if self.custom:
            return state

        def unpacked(rate: str) -> PyTree:
            unravel = ravel_pytree({role: params[role] for role in self.groups[rate]})[1]
            return jax.tree.map(lambda x: unravel(x) if x.ndim else x, state[rate])

        return {rate: unpacked(rate) for rate in state}

    def step(
        self, weights: Weights, state: PyTree, grads: PyTree, rates: Scalars, settings: Scalars
    ) -> tuple[Weights, PyTree, Array]:
        """New weights and state, and the gradient's norm before clipping."""
        packed, state, norms = dict(weights.packed), dict(state), []
        for rate, roles in self.groups.items():
            gradient: PyTree = {role: grads[role] for role in roles}
            gradient = gradient if self.custom else ravel_pytree(gradient)[0]
            norms.append(optax.tree.norm(gradient))
            if "max_grad_norm" in settings:
                limit = settings["max_grad_norm"]
                clipped = optax.tree.scale(limit / jnp.maximum(norms[-1], limit), gradient)
                gradient = optax.tree.cast_like(clipped, gradient)  # a user's may be bfloat16
            transform = self._transform(rates[rate], settings)
            updates, state[rate] = transform.update(gradient, state[rate], packed[rate])
            packed[rate] = optax.apply_updates(packed[rate], updates)
        norm = norms[0] if len(norms) == 1 else jnp.hypot(*norms)
        return Weights.of(packed, weights.unpack), state, norm

    def _transform(self, rate: Any, settings: Mapping[str, Any]) -> optax.GradientTransformation:
        return self.custom(rate) if self.custom else optax.adam(rate, eps=settings["adam_eps"])
