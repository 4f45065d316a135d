"""`init_policy`: a fresh state with a trained policy's weights and statistics."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp

from purejaxppo.config.config import FIELDS, Config
from purejaxppo.maths.statistics import Moments
from purejaxppo.networks.model import Model
from purejaxppo.networks.policy import Policy, check_single
from purejaxppo.train.state import State


def started_from(policy: Policy, model: Model, cfg: Config, state: State) -> State:
    check_single(policy, "init_policy")
    if cfg.normalize_value == "auto" and state.value_moments and not policy.value_moments:
        policy = policy.replace(value_moments=Moments.create().kept())  # the critic keeps its units
    roles = [policy.offered] if policy.offered else ["actor", "critic"]
    for role in roles:
        _check_fit(role, _described(policy, policy.model, role), _described(state, model, role))
        shapes = [jax.tree.map(jnp.shape, x.params[role]) for x in (policy, state)]
        if shapes[0] != shapes[1]:
            raise ValueError(
                f"init_policy's {role} has parameters of other shapes than this one.{_cure(role)}"
            )
    if "actor" in roles and model.has_std and cfg.init_std != FIELDS["init_std"].default:
        warnings.warn(
            f"init_std={cfg.init_std} has no effect: init_policy brings its own deviation.",
            stacklevel=1,
        )

    seen = {name for role in roles for name in model.body(role)[2].names}
    moments = {name: x.kept() for name, x in policy.obs_moments.items() if name in seen}
    state = state.replace(
        params=state.params | {role: policy.params[role] for role in roles},
        obs_moments=state.obs_moments | moments,
    )
    if "critic" not in roles:
        return state
    if state.reward_moments is not None and policy.reward_moments is not None:
        state = state.replace(reward_moments=policy.reward_moments)
    return state.replace(value_moments=policy.value_moments)


def _described(numbers: Policy | State, model: Model, role: str) -> dict[str, Any]:
    """A network, by the settings that decide it."""
    _, network, view = model.body(role)
    found: dict[str, Any] = {
        f"agent's own {role}": network.is_own,
        "agent's own torso": bool(network.own and not network.is_own),
        "share_agents": model.agents == 1,
        f"{role}_obs": view.names,
        "observation shape": [field.shape for field in view.fields],
        "images": [(field.height_axis or 0, field.standardized) for field in view.fields],
    }
    if view.initial_moments():
        found["normalize_obs"] = bool(numbers.obs_moments)
    if role == "actor":
        box, discrete = model.actions.box, model.actions.discrete
        found["action_dist"] = box and box.family
        found["state_dependent_std"] = bool(box and box.state_dependent_std)
        found["action shape"] = jax.tree.map(jnp.shape, model.actions.spec)
        found["choices"] = discrete and (discrete.sizes, discrete.starts)
    else:
        found |= {"share_torso": model.shared, "normalize_value": numbers.value_moments is not None}
    return found | model.layers_of(role)


def _check_fit(role: str, theirs: dict[str, Any], ours: dict[str, Any]) -> None:
    for name, value in ours.items():
        if name == "images" and theirs[name] != value:
            raise ValueError(
                f"init_policy's {role} sees its images in another way. Give torso and images as in "
                "its own config: a policy from before format 3 has images='fixed'."
            )
        if theirs.get(name) != value:
            keep = " To keep it, start from the config that it was trained with." * (name in FIELDS)
            raise ValueError(
                f"init_policy's {role} does not fit: its {name} is {theirs.get(name)!r}, and here "
                f"that is {value!r}.{keep}{_cure(role)}"
            )


def _cure(role: str) -> str:
    fresh = " For a fresh critic, give policy.only('actor'), or add --init-only actor."
    return fresh if role == "critic" else ""
