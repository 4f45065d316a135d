"""Our dense networks as the kernels take them, and a policy that acts and values through them."""

import functools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purejaxppo.kernels.dispatch import native_or
from purejaxppo.kernels.library import Library
from purejaxppo.networks.policy import Policy
from purejaxppo.trees import fold
from purejaxppo.types import Array, PyTree, fields_of

ROLES = ("actor", "critic")
_LINE = 16  # floats in a cache line


def in_order(network: PyTree) -> list[Array]:
    """Each layer's kernel and bias, from the inputs up, and then any `log_std`."""
    layers = [network["torso"][f"Dense_{i}"] for i in range(len(network["torso"]))]
    arrays = [layer[name] for layer in (*layers, network["head"]) for name in ("kernel", "bias")]
    return [*arrays, network["log_std"]] if "log_std" in network else arrays


def from_order(like: PyTree, arrays: list[Array]) -> PyTree:
    """The inverse of `in_order`."""
    tree = jax.tree.structure(like)
    places = in_order(jax.tree.unflatten(tree, range(len(arrays))))
    return jax.tree.unflatten(tree, [arrays[i] for i in np.argsort(places)])


def widths(network: PyTree) -> np.ndarray:
    """Those of the inputs, of each hidden layer and of the outputs."""
    kernels = [x for x in in_order(network) if x.ndim == 2]
    return np.array([len(kernels[0]), *(kernel.shape[1] for kernel in kernels)], np.int64)


def inputs(policy: Policy, role: str, obs: PyTree) -> Array:
    """What a network sees of `obs` [L, B, ...], as [L * B, inputs]. Booleans stay booleans."""
    view = policy.model.body(role)[2]
    seen = view.raw(obs)
    if policy.obs_moments or any(
        seen[field.name].dtype != bool or field.categories or field.height_axis
        for field in view.fields
    ):
        seen = view.inputs(obs, policy.obs_moments, policy.obs_clip)
    return jnp.concatenate([x.reshape(len(x), -1) for x in jax.tree.leaves(fold(seen))], axis=1)


def packed(network: PyTree) -> Array:
    """The layers as one padded vector. `cpp/layout.h` has the layout and its reasons."""
    *hidden, head, head_bias = in_order({name: network[name] for name in ("torso", "head")})

    def lines(size: int) -> int:
        return -(-size // _LINE) * _LINE

    def padded(x: Array, rows: int) -> Array:
        stride = lines(x.shape[1]) + _LINE * (lines(x.shape[1]) % 128 == 0)
        return jnp.pad(x, ((0, rows - len(x)), (0, stride - x.shape[1]))).ravel()

    kernels = [padded(x, lines(len(x)) if i else len(x)) for i, x in enumerate(hidden[::2])]
    kernels.append(padded(head.T, head.shape[1]))
    biases = [jnp.pad(x, (0, lines(x.size) - x.size)) for x in (*hidden[1::2], head_bias)]
    return jnp.concatenate([x for layer in zip(kernels, biases, strict=True) for x in layer])


class NativePolicy(Policy):
    """For the rollout, which needs no gradient."""

    weights: dict[str, Array] = struct.field(kw_only=True)  # packed once, and not at each step
    library: Library = struct.field(pytree_node=False, kw_only=True)
    activation: str = struct.field(pytree_node=False, kw_only=True)

    @classmethod
    def of(cls, policy: Policy, library: Library, activation: str) -> Self:
        weights = {role: packed(policy.params[role]) for role in ROLES}
        return cls(
            **fields_of(policy, Policy), weights=weights, library=library, activation=activation
        )

    def network(self, role: str, obs: PyTree, carry: PyTree, start: Array) -> tuple[Array, PyTree]:
        def definition(policy: Policy, obs: PyTree, start: Array) -> Array:
            return Policy.network(policy, role, obs, (), start)[0]

        return native_or(functools.partial(_forward, role), definition, self, obs, start), ()


def _forward(role: str, policy: NativePolicy, obs: PyTree, start: Array) -> Array:
    sizes = widths(policy.params[role])
    forward = policy.library.kernel(
        "forward",
        [jax.ShapeDtypeStruct((start.size * int(sizes[-1]),), jnp.float32)],
        widths=sizes,
        activation=policy.activation,
        samples=start.size,
    )
    return forward(policy.weights[role], inputs(policy, role, obs))[0].reshape(*start.shape, -1)
