"""Checks on what an environment returns. They run while tracing, and name the field at fault."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from purejaxppo.config.validators import INSTANCES, unknown_name
from purejaxppo.types import Array, PyTree, TimeStep

_NUMBERS = (jnp.floating, jnp.integer, jnp.bool_)


class DtypeClash(ValueError):
    """A Python number gives way to any type, so this can come from tracing a parameter alone."""


def checked(
    result: Any, method: str, num_agents: int | None, num_choices: int | None, num_players: Any
) -> tuple[PyTree, TimeStep]:
    """The result of `reset` or `step` as arrays, with an axis of agents even for one agent."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], TimeStep)):
        found = [type(x).__name__ for x in result] if isinstance(result, tuple) else type(result)
        raise ValueError(f"The environment's {method} must return (state, TimeStep), not {found}.")
    state, given = result
    players = None if given.player is None else INSTANCES.apply("num_players", num_players)
    if players and num_agents:
        raise ValueError("Players take turns and agents act at once: give num_agents or player.")
    if method == "reset":  # nothing has happened yet, so only these have a meaning
        seen = {name: getattr(given, name) for name in ("action_mask", "active", "player")}
        seats = players or num_agents
        given = TimeStep(given.obs, reward=jnp.zeros((seats,) if seats else ()), **seen)

    def array(field: str, value: Any, shape: tuple | None, kinds: tuple = _NUMBERS) -> Array:
        name = f"TimeStep.{field} from {method}"
        value = _as_array(name, value)
        if not any(jnp.issubdtype(value.dtype, kind) for kind in kinds):
            wanted = " or ".join(kind.__name__ for kind in kinds)
            raise ValueError(f"{name} has dtype {value.dtype}; it must be {wanted}.")
        if shape is not None and value.shape != shape:
            raise ValueError(f"{name} has shape {value.shape}; it must have shape {shape}.")
        return value

    def per_agent(field: str, value: Any, shape: tuple | None) -> Array:
        if num_agents is None:
            return array(field, value, shape)[None]
        rest = array(field, value, None).shape[1:] if shape is None else shape
        return array(field, value, (num_agents, *rest))

    if isinstance(given.obs, Mapping):
        obs: PyTree = {k: per_agent(f"obs[{k!r}]", v, None) for k, v in given.obs.items()}
    else:
        obs = per_agent("obs", given.obs, None)
    mask, active = given.action_mask, given.active
    if mask is None:
        mask = mask_in(given.obs, num_choices or 0, (num_agents,) if num_agents else ())
    if mask is not None and num_choices is None:
        raise ValueError(f"TimeStep.action_mask from {method} has no meaning for a Box of actions.")
    if not isinstance(given.info, Mapping):
        raise ValueError(f"TimeStep.info from {method} must be a dict of scalars.")

    flag = (jnp.bool_, jnp.integer)
    if players:
        reward = array("reward", given.reward, (players,))
    else:
        reward = per_agent("reward", given.reward, ())
    step = TimeStep(
        obs,
        reward=reward.astype(jnp.float32),
        player=array("player", given.player, (), flag).astype(jnp.int32) if players else None,
        terminated=array("terminated", given.terminated, (), flag).astype(bool),
        truncated=array("truncated", given.truncated, (), flag).astype(bool),
        action_mask=None if mask is None else per_agent("action_mask", mask, (num_choices,)) > 0,
        active=None if active is None else per_agent("active", active, ()) != 0,
        ending=array("ending", given.ending, (), flag).astype(jnp.int32),
        info={k: _widened(array(f"info[{k!r}]", v, ())) for k, v in given.info.items()},
    )
    if step.active is None:
        step = dataclasses.replace(step, active=jnp.ones(num_agents or 1, bool))
    return as_state(state, method), step


def mask_in(obs: Any, choices: int, agents: tuple[int, ...] = ()) -> Array | None:
    """The legal actions, where an observation has them as "action_mask" with a flag for each."""
    if not (choices and isinstance(obs, Mapping) and "action_mask" in obs):
        return None
    mask = jnp.asarray(obs["action_mask"])
    return mask.reshape(*agents, choices) if mask.size == math.prod(agents) * choices else None


def _widened(x: Array) -> Array:
    """So that it can be summed. An integer stays one, as float32 would round a seed or an index."""
    if not jnp.issubdtype(x.dtype, jnp.integer):
        return x.astype(jnp.float32)
    return x.astype(jnp.int32 if x.dtype.itemsize < 4 else x.dtype)


def as_state(state: PyTree, method: str) -> PyTree:
    return jax.tree.map_with_path(
        lambda path, x: _as_array(f"state{jax.tree_util.keystr(path)} from {method}", x), state
    )


def _as_array(name: str, value: Any) -> Array:
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be an array or a number, not {value!r}.") from None


def common_spec(name: str, first: PyTree, later: PyTree, source: str, strict: bool) -> PyTree:
    """The shapes and dtypes that hold both what `reset` gave and what `source` gave.

    A Python number gives way to the other side's dtype. If `strict`, two arrays must agree.
    """
    structures: list[Any] = [jax.tree.structure(tree) for tree in (first, later)]
    if structures[0] != structures[1]:
        raise ValueError(
            f"{name} must have the same structure from reset and from {source}, but "
            f"{_difference(first, later, source)}."
        )

    def common(path: tuple, a: Any, b: Any) -> jax.ShapeDtypeStruct:
        clash = strict and a.dtype != b.dtype and not (a.weak_type or b.weak_type)
        if a.shape != b.shape or clash:
            raise (DtypeClash if a.shape == b.shape else ValueError)(
                f"{name}{jax.tree_util.keystr(path)} has shape {a.shape} and dtype {a.dtype} from "
                f"reset, but shape {b.shape} and dtype {b.dtype} from {source}. They must agree."
            )
        dtype = a.dtype if a.dtype == b.dtype else jnp.result_type(a, b)
        return jax.ShapeDtypeStruct(a.shape, dtype)

    return jax.tree.map_with_path(common, first, later)


def one_agent(spec: PyTree) -> PyTree:
    """Shapes and dtypes without the axis of agents."""
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype, weak_type=x.weak_type), spec
    )


def _difference(first: PyTree, later: PyTree, source: str) -> str:
    a, b = (
        {jax.tree_util.keystr(path) or "an array" for path, _ in jax.tree.leaves_with_path(tree)}
        for tree in (first, later)
    )
    sides = {"reset": a - b, source: b - a}
    alone = [f"only {side} gives {', '.join(sorted(own))}" for side, own in sides.items() if own]
    kinds = " and ".join(str(jax.tree.structure(tree)) for tree in (first, later))
    return " and ".join(alone) or f"they are {kinds}"


def privileged_keys(env: Any, obs: PyTree, strict: bool) -> tuple[str, ...]:
    """The keys that the actor must not see. A misspelt one would show it the secret."""
    keys = list(obs) if isinstance(obs, Mapping) else []
    given = getattr(env, "privileged_obs", None) or ()
    named = [given] if isinstance(given, str) else list(given)
    for name in named:
        if strict and name not in keys:
            raise ValueError(f"privileged_obs: {unknown_name('key of obs', name, keys)}")
    return tuple(name for name in named if name in keys)


def cast(tree: PyTree, spec: PyTree) -> PyTree:
    def leaf(x: Array, like: Any) -> Array:
        return x if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else jnp.asarray(x, like.dtype)

    return jax.tree.map(leaf, tree, spec)
