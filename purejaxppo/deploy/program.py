"""What both formats hold: the policy as a function of plain arrays, with a batch axis."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from purejaxppo.networks.policy import Policy
from purejaxppo.types import Array, PyTree


class Program(NamedTuple):
    act: Callable[..., PyTree]  # (obs, [mask], *state) -> action, or (action, *state)
    arguments: tuple[PyTree, ...]  # their shapes and types
    input_names: list[str]  # one for each leaf of `arguments`
    output_names: list[str]

    @classmethod
    def of(cls, policy: Policy, masked: bool) -> Self:
        (batch,) = jax.export.symbolic_shape("batch")

        def rows(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((batch, *shape), dtype)

        # Masks are left out only on purpose here, so `act` need not ask for one.
        policy = policy.replace(origin=policy.origin._replace(masked=False))
        view = policy.model.actor_view
        if jax.make_jaxpr(lambda: policy.act(view.example()))().effects:
            raise ValueError(
                "The actor calls back into Python, as jax.debug.print does, and no file can hold "
                "that. Take the call out of the module."
            )
        obs = jax.tree.map(lambda x: rows(x.shape, x.dtype), jax.eval_shape(view.example))
        masks = [rows((policy.model.actions.num_choices,), jnp.bool_)] if masked else []
        # As leaves, since a reader could not rebuild a user's own class of carry.
        memory, structure = jax.tree.flatten(jax.eval_shape(policy.initial_carry)["actor"])

        def act(obs: PyTree, *rest: Array) -> PyTree:
            mask, state = (rest[0], rest[1:]) if masked else (None, rest)
            carry = {"actor": jax.tree.unflatten(structure, state)}
            action, carry = policy.act(obs, carry=carry, action_mask=mask)
            return (action, *jax.tree.leaves(carry["actor"])) if state else action

        # The prefix keeps a key such as "action_mask" apart from the other names.
        obs_names = [f"obs_{name}" for name in view.names] if view.is_dict else ["obs"]
        paths = (path for path, _ in jax.tree.leaves_with_path(policy.model.actions.spec))
        parts = ([jax.tree_util.keystr((key,), simple=True) for key in path] for path in paths)
        action_names = ["_".join(["action", *keys]) for keys in parts]
        if len({*action_names, "action_mask"}) <= len(action_names):
            raise ValueError(f"The names {action_names} clash: rename a key of the action space.")
        state_names = [f"state_{i}" for i in range(len(memory))]
        return cls(
            act=jax.vmap(act),
            arguments=(obs, *masks, *(rows(x.shape, x.dtype) for x in memory)),
            input_names=[*obs_names, *["action_mask"] * masked, *state_names],
            output_names=[*action_names, *(f"next_{name}" for name in state_names)],
        )
