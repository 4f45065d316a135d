"""The training state, and the two ways to put numbers into it: overrides and a trained policy."""

import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.maths.bundle import Bundle
from purejaxppo.maths.statistics import Moments
from purejaxppo.parts.model import Model
from purejaxppo.parts.policy import Carry, Policy, check_single
from purejaxppo.settings.config import CONTINUOUS, FIELDS, Config, check_names
from purejaxppo.types import Array, PyTree, Scalars, fields_of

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


def started_from(policy: Policy, model: Model, cfg: Config, state: State) -> State:
    """`state` with a trained policy's weights and statistics."""
    check_single(policy, "init_policy")
    for name, part in fields_of(model, Model).items():
        # A user's module may hold functions, which cannot be compared. Its shapes still are.
        if not getattr(part, "per_sample", False) and part != (
            other := getattr(policy.model, name)
        ):
            raise ValueError(f"init_policy does not fit: its {name} is {other}, not {part}.")
    needs = {
        "params": "the same environment shapes and network settings",
        "obs_moments": "the same normalize_obs",
        "value_moments": "the same normalize_value",
    }
    for field, need in needs.items():
        theirs, ours = (jax.tree.map(jnp.shape, getattr(x, field)) for x in (policy, state))
        if theirs != ours:
            raise ValueError(f"init_policy's {field} do not fit this Config: they need {need}.")
    if model.has_std and cfg.init_std != FIELDS["init_std"].default:
        warnings.warn(
            f"init_std={cfg.init_std} has no effect: init_policy brings its own deviation.",
            stacklevel=1,
        )
    taken = {field: getattr(policy, field) for field in needs}
    if state.reward_moments is not None and policy.reward_moments is not None:
        taken["reward_moments"] = policy.reward_moments
    return state.replace(**taken)
