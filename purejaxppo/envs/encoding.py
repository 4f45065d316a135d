"""From an action as the environment takes it, back to numbers that a network can see or fit."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.envs.actions import Actions, DiscreteActions, MixedActions
from purejaxppo.types import Array, PyTree


def halves(actions: Actions, action: PyTree) -> tuple[Array | None, Array | None]:
    """One action's Boxes and its choices, each flat, or None where it has none."""
    layout = "box" if actions.box else "discrete", ()
    parts = list(_parts(actions.layout if isinstance(actions, MixedActions) else layout, action))
    each = ([jnp.ravel(x) for its, x in parts if its == kind] for kind in ("box", "discrete"))
    box, choices = (jnp.concatenate(x) if x else None for x in each)
    return box, choices


def one_hot(discrete: DiscreteActions, choices: Array) -> Array:
    """End to end, as a mask has them."""
    values = np.concatenate(list(map(np.add, map(np.arange, discrete.sizes), discrete.starts)))
    return choices[np.repeat(np.arange(len(discrete.sizes)), discrete.sizes)] == values


def as_vector(actions: Actions, action: PyTree) -> Array:
    """Its Boxes in the environment's units, and then its choices one-hot."""
    box, choices = halves(actions, action)
    parts = box, choices if choices is None else one_hot(actions.discrete, choices)  # type: ignore[arg-type]
    return jnp.concatenate(jax.tree.leaves(parts), dtype=jnp.float32)


def _parts(layout: tuple, action: PyTree) -> Iterator[tuple[str, Array]]:
    kind, inner, *keys = layout
    if kind in ("box", "discrete"):
        yield kind, jnp.asarray(action)
        return
    for key, part in zip(keys[0] if keys else range(len(inner)), inner, strict=True):
        yield from _parts(part, action[key])
