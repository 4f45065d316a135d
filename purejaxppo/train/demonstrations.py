"""Demonstrations, checked and laid out as sequences [L, B] for a policy to be fitted to."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.envs.actions import unit_ends
from purejaxppo.envs.checks import mask_in
from purejaxppo.envs.encoding import halves, one_hot
from purejaxppo.nesting import flat
from purejaxppo.networks.policy import Policy
from purejaxppo.trees import is_traced
from purejaxppo.types import Array, PyTree

_ROUNDING = 1e-5  # of a bound's size, by which an action may pass it
_HELD_OUT = 10  # one part in so many
_BLOCKS = 100  # Neighbouring steps are alike, so steps are held out in blocks


class Demonstrations(NamedTuple):
    obs: PyTree
    unit: Array | None  # a Box's actions on the unit scale
    chosen: Array | None  # the choices, one-hot and end to end
    action_mask: Array | None
    counts: Array  # false where a step only fills a sequence up


def checked(policy: Policy, obs: Any, actions: Any, action_mask: Any) -> Demonstrations:
    """[N, ...], for this policy's networks and environment."""
    view, kinds = policy.model.actor_view, policy.model.actions
    given = flat(obs) if view.is_dict and isinstance(obs, Mapping) else obs
    if view.is_dict and not (isinstance(given, Mapping) and set(view.names) <= set(given)):
        raise ValueError(f"obs must be a dict of arrays, with the keys {view.names}.")
    seen, count = {}, None
    for field in view.fields:
        name = f"obs[{field.name!r}]" if view.is_dict else "obs"
        seen[field.name] = x = _array(name, view.raw(given)[field.name], count, field.shape)
        count = len(x)
        if field.categories:
            outside = (x < field.first) | (x >= field.first + field.categories) | (x % 1 != 0)
            _refuse(outside, f"{name} lies outside the observation space")
    assert count is not None

    def part(path: tuple, like: Any, x: Any) -> Array:
        return _array(f"actions{jax.tree_util.keystr(path)}", x, count, like.shape)

    try:
        jax.tree.map(lambda *_: None, kinds.spec, actions)
    except ValueError:
        wanted = jax.tree.map(lambda x: (count, *x.shape), kinds.spec)
        raise ValueError(f"actions must be arrays of the structure and shapes {wanted}.") from None
    parts = jax.tree.map_with_path(part, kinds.spec, actions)
    box, choices = jax.vmap(lambda action: halves(kinds, action))(parts)
    unit = chosen = None
    if box is not None and policy.bounds is not None:
        (low, high), (start, end) = policy.bounds, unit_ends(*policy.bounds)
        slack = _ROUNDING * jnp.maximum(jnp.abs(start), jnp.abs(end))
        _refuse((box < low - slack) | (box > high + slack), "actions lie outside the Box's bounds")
        unit = (2 * box - start - end) / jnp.where(end > start, end - start, 1)
    if choices is not None and (discrete := kinds.discrete):
        chosen = jax.vmap(lambda x: one_hot(discrete, x))(choices)
        _refuse(chosen.sum(1) < len(discrete.sizes), "actions are no choices of the action space")
    if action_mask is None:
        action_mask = mask_in(obs, kinds.num_choices, (count,))
    if action_mask is not None:
        if chosen is None:
            raise ValueError("action_mask has no meaning for a Box of actions.")
        action_mask = _array("action_mask", action_mask, count, (kinds.num_choices,)) > 0
        _refuse(chosen & ~action_mask, "actions are illegal by action_mask")
    obs = seen if view.is_dict else seen["obs"]
    return Demonstrations(obs, unit, chosen, action_mask, jnp.ones(count, bool))


def parted(steps: Demonstrations, start: Any, recurrent: bool) -> list[Demonstrations]:
    """The part to fit and the part that is held out. With a memory, a sequence is an episode."""
    count = len(steps.counts)
    if start is not None:
        if is_traced(start):
            raise ValueError("start shapes the sequences, so it must be plain data and not traced.")
        start = np.asarray(_array("start", start, count, ()))
        _refuse((start != 0) & (start != 1), "start is neither true nor false")
    if not recurrent:
        places = np.arange(count)[None]
        blocks, counts = places[0] * min(count, _BLOCKS) // count, np.ones_like(places, bool)
    elif start is None:
        raise ValueError(
            "A memory learns from episodes: give start, true at each one's first step."
        )
    else:
        firsts = np.union1d(0, np.flatnonzero(start))
        lengths = np.diff(firsts, append=count)
        times, blocks = np.arange(lengths.max())[:, None], np.arange(len(firsts))
        places, counts = firsts + np.minimum(times, lengths - 1), times < lengths
    if len(blocks) < 2:
        unit = "episodes" if recurrent else "steps"
        raise ValueError(f"clone needs at least two {unit}, as it holds a part out.")
    held = blocks % _HELD_OUT == 1
    return [
        jax.tree.map(lambda x, rows=rows: x[places[:, rows]], steps)._replace(
            counts=jnp.asarray(counts[:, rows])
        )
        for rows in (~held, held)
    ]


def _array(name: str, value: Any, count: int | None, shape: tuple[int, ...]) -> Array:
    try:
        with np.errstate(over="ignore"):
            array = jnp.asarray(value if is_traced(value) else np.asarray(value))
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be one array of numbers, with a row for each step."
        ) from None
    if not array.ndim or array.shape != (len(array) if count is None else count, *shape):
        wanted = str(("N" if count is None else count, *shape)).replace("'", "")
        raise ValueError(f"{name} has shape {array.shape}; it must have shape {wanted}.")
    _refuse(~jnp.isfinite(array), f"{name} is NaN or infinite")
    return array


def _refuse(wrong: Any, what: str) -> None:
    """Data that is traced cannot be looked at."""
    if not is_traced(wrong) and (rows := np.nonzero(np.asarray(wrong))[0]).size:
        raise ValueError(f"{what}, in {len(set(rows)):,} of the steps. The first is {rows[0]}.")
