"""What the kernels see of observations, and a policy that acts and values through them."""

import functools
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.kernels.dispatch import native_or
from purejaxppo.kernels.layers import described
from purejaxppo.kernels.library import Library
from purejaxppo.networks.policy import Policy
from purejaxppo.trees import fold
from purejaxppo.types import Array, PyTree, fields_of

ROLES = ("actor", "critic")


def levels(policy: Policy, role: str) -> dict[str, Array]:
    """A standardised boolean has only two values: `off`, and `off + gap`. Each is [inputs]."""
    view = policy.model.body(role)[2]
    if not set(view.names) & set(policy.obs_moments):
        return {}

    def level(value: int) -> Array:
        obs = jax.tree.map(lambda x: x + value, view.example())
        seen = view.raw(view.inputs(obs, policy.obs_moments, policy.obs_clip))
        each = (
            jnp.full(field.seen_shape, value, jnp.float32) if field.categories else seen[field.name]
            for field in view.fields
        )
        return jnp.concatenate([x.ravel() for x in each])

    off = level(0)
    return {"off": off, "gap": level(1) - off}


def inputs(policy: Policy, role: str, obs: PyTree, levels: PyTree) -> dict[str, Array]:
    """What a network sees of `obs` [L, B, ...], as [L * B, inputs]. Booleans stay booleans."""
    view = policy.model.body(role)[2]
    raw = view.raw(obs)

    def flat(seen: PyTree) -> Array:
        return jnp.concatenate([x.reshape(len(x), -1) for x in jax.tree.leaves(fold(seen))], axis=1)

    if not all(field.categories or raw[field.name].dtype == bool for field in view.fields):
        return {"floats": flat(view.inputs(obs, policy.obs_moments, policy.obs_clip))}
    if any(field.categories or field.height_axis for field in view.fields):
        return {"booleans": flat(view.inputs(obs, {}, None)) > 0, **levels}
    return {"booleans": flat(raw), **levels}


def as_sequences(policy: Policy, start: Array) -> tuple[dict[str, Any], dict[str, Any]]:
    """Arguments and attributes for steps [L, B]. Without a memory, each is its own sequence."""
    if policy.model.recurrent:
        return {"start": start}, {"length": len(start), "width": start.shape[1]}
    return {}, {"length": 1, "width": start.size}


class NativePolicy(Policy):
    """For the rollout, which needs no gradient. What all its steps need is prepared once."""

    weights: dict[str, Array] = struct.field(kw_only=True)
    levels: dict[str, PyTree] = struct.field(kw_only=True)
    library: Library = struct.field(pytree_node=False, kw_only=True)

    @classmethod
    def of(cls, policy: Policy, library: Library) -> Self:
        return cls(
            **fields_of(policy, Policy),
            weights={role: _packed(library, policy, role) for role in ROLES},
            levels={role: levels(policy, role) for role in ROLES},
            library=library,
        )

    def with_actor(self, params: PyTree, obs_moments: dict) -> Policy:
        return self.of(super().with_actor(params, obs_moments), self.library)

    def network(self, role: str, obs: PyTree, carry: PyTree, start: Array) -> tuple[Array, PyTree]:
        def definition(policy: Policy, *steps: PyTree) -> tuple[Array, PyTree]:
            return Policy.network(policy, role, *steps)

        return native_or(functools.partial(_forward, role), definition, self, obs, carry, start)


def _packed(library: Library, policy: Policy, role: str) -> Array:
    """The layers as one padded vector. Only the kernel reads it, so it needs no derivative."""
    network = described(policy.model, policy.params, [role])
    owner = policy.model.body(role)[0]
    body = {name: policy.params[owner].get(name) for name in ("torso", "memory")}
    head = {f"{role}/{name}": policy.params[role].get(name) for name in ("head_hidden", "head")}
    params = head | {owner: body}
    like = jax.ShapeDtypeStruct((library.packed_size(network),), jnp.float32)

    def pack(params: PyTree) -> Array:
        found = library.call("pack", {"params": params}, {"weights": like}, network=network)
        return found["weights"]

    @jax.custom_jvp
    def packed(params: PyTree) -> Array:
        return native_or(pack, lambda _: jnp.full(like.shape, math.nan, like.dtype), params)

    packed.defjvp(lambda primals, _: (packed(*primals), jnp.zeros_like(like)))
    return packed(params)


def _forward(
    role: str, policy: NativePolicy, obs: PyTree, carry: PyTree, start: Array
) -> tuple[Array, PyTree]:
    def each_step(size: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((*start.shape, size), jnp.float32)

    owner = policy.model.body(role)[0]
    arguments, shape = as_sequences(policy, start)
    seen = inputs(policy, role, obs, policy.levels[role]) | {"carry": carry}
    found = policy.library.call(
        "forward",
        arguments | {"weights": policy.weights[role], owner: seen},
        {
            "outputs": each_step(len(policy.params[role]["head"]["bias"])),
            owner: {"carry": jax.tree.map(lambda x: each_step(x.shape[-1]), carry)},
        },
        network=described(policy.model, policy.params, [role]),
        **shape,
    )
    return found["outputs"], found[owner]["carry"]
