"""The training state, and the overrides that put other numbers into it."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.maths.bundle import Bundle
from purejaxppo.maths.statistics import Moments
from purejaxppo.parts.policy import Carry
from purejaxppo.settings.config import CONTINUOUS, FIELDS, Config, check_names
from purejaxppo.types import Array, PyTree, Scalars

# The fields of `State` that belong to the episodes in progress, with a row for each.
EPISODES = ("instances", "carry", "running_returns")


class State(struct.PyTreeNode):
    """Everything that training needs to go on. It is plain arrays, so the key is its raw data."""

    key: Array
    update: Array  # updates so far. Steps would overflow, so the host derives them
    settings: Scalars
    env_params: Scalars
    instances: Bundle  # of `Instances`
    carry: Carry
    running_returns: Array | None  # what `normalize_reward` takes the deviation of
    params: PyTree
    rule_state: PyTree
    obs_moments: dict[str, Moments]
    value_moments: Moments | None
    reward_moments: Moments | None
    diverged: Array


def apart_for_each_key(state: State) -> State:
    """The same, but a `vmap` over keys sees at once which fields will differ between runs.

    Otherwise it finds that out by tracing the whole loop again and again.
    """
    either = state.key[0] > 0
    apart = jax.tree.map(lambda x: jax.lax.select(either, x, x), state)
    return apart.replace(update=state.update, settings=state.settings, env_params=state.env_params)


def checked_overrides(
    cfg: Config, unused: Mapping[str, str], overrides: Mapping[str, Any]
) -> Scalars:
    check_names(overrides)
    checked = {}
    for name, value in overrides.items():
        if name not in CONTINUOUS:
            raise ValueError(f"{name} fixes shapes or the program's structure: set it in Config.")
        if getattr(cfg, name) is None:
            raise ValueError(
                f"{name} is off: set it in Config to turn it on, and then override it."
            )
        if name in unused:
            raise ValueError(f"{name} is off here, and would do nothing. It needs {unused[name]}.")
        if value is None:
            raise ValueError(f"{name}=None changes the program's structure: set it in Config.")
        if not isinstance(value, jax.core.Tracer):
            value = FIELDS[name].metadata["rule"].apply(name, value)
        elif value.shape != ():
            raise ValueError(f"{name} has shape {value.shape}, not (). For many, use jax.vmap.")
        checked[name] = jnp.asarray(value, jnp.float32)
    return checked
