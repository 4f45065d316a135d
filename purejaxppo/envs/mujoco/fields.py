"""A MuJoCo model's fields as an environment's parameters."""

import copy
import functools
import re
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS

from purejaxppo.trees import is_traced

SHORT_NAMES = {
    "gravity": "opt.gravity",
    "mass": "body_mass",
    "friction": "geom_friction",
    "pair_friction": "pair_friction",
    "gear": "actuator_gear",
    "damping": "dof_damping",
}
_PHYSICAL = r"(qpos|opt\.|(body|jnt|dof|geom|site|pair|eq|tendon|wrap|actuator|sensor|flex)_)"
_UNREAD = ("_rgba", "_user", "tendon_width", "sensor_noise", "flex_texcoord")
_DERIVED = r"(weight|length|acc|M)0|subtreemass|aabb|rbound|dof_length|body_margin|fluid|vertmetric"
_OF_CONTACTS = ("friction", "solref", "solimp", "solmix", "margin", "gap", "adhesion", "surfacevel")
# Fields that act only where another one is not zero.
_SWITCHES = {
    "jnt_limited": ("jnt_range", "jnt_margin", "jnt_solref", "jnt_solimp"),
    "jnt_actfrclimited": ("jnt_actfrcrange",),
    "tendon_limited": ("tendon_range", "tendon_margin", "tendon_solref_lim", "tendon_solimp_lim"),
    "tendon_actfrclimited": ("tendon_actfrcrange",),
    "actuator_ctrllimited": ("actuator_ctrlrange",),
    "actuator_forcelimited": ("actuator_forcerange",),
    "actuator_actlimited": ("actuator_actrange",),
    "actuator_biastype": ("actuator_biasprm",),
    "actuator_dyntype": ("actuator_dynprm",),
}
_NEVER_NEGATIVE = ("mass", "inertia", "friction", "frictionloss", "damping", "armature", "_size")
_UNIT = ("quat", "jnt_axis")


def read(model: Any, name: str) -> Any:
    """Of MuJoCo's model or of MJX's, by any of its names."""
    return functools.reduce(getattr, SHORT_NAMES.get(name, name).split("."), model)


def names(model: mujoco.MjModel) -> list[str]:
    """Those that can be changed."""
    idle = inert(model)
    return [x for x in dict.fromkeys([*SHORT_NAMES, *_all_physical()]) if x not in idle]


@functools.lru_cache(maxsize=16)
def inert(model: mujoco.MjModel) -> dict[str, str]:
    """The fields that would do nothing in this model, each with the reason."""
    reasons = {}
    for name in _all_physical():
        if name.endswith(_UNREAD):
            reasons[name] = "the physics never reads it"
        elif re.search(_DERIVED, name):
            reasons[name] = "MuJoCo derives it from other fields"
        elif not np.size(read(model, name)):
            reasons[name] = "this model has none"
    for switch, fields in _SWITCHES.items():
        if not read(model, switch).any():
            reasons |= dict.fromkeys(fields, f"{switch} is off everywhere in this model")
    if not model.npair:
        reasons["pair_friction"] = "this model has no explicit contact pairs"
    if not _has_contacts(model):
        fields = *(f"geom_{x}" for x in _OF_CONTACTS), "pair_friction"
        reasons |= dict.fromkeys(fields, "this model has no contacts")
    return reasons | {short: reasons[x] for short, x in SHORT_NAMES.items() if x in reasons}


def expanded(model: Any, compiled: mujoco.MjModel, changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes` to `model` under MuJoCo's own names. `compiled` is the model that it was made from.

    `mass` brings the inertias along, and `friction` that of the explicit pairs. A field that comes
    under both of its names takes both changes.
    """
    xp = jnp if is_traced((changes, [read(model, name) for name in changes])) else np
    fields = {k: xp.asarray(x) for k, x in changes.items() if SHORT_NAMES.get(k, k) == k}
    for short in [name for name in changes if name not in fields]:
        name, new = SHORT_NAMES[short], xp.asarray(changes[short])
        old = xp.asarray(read(model, name))
        fields[name] = fields[name] + (new - old) if name in fields else new
        if short == "mass":
            inertia = fields.get("body_inertia", xp.asarray(model.body_inertia))
            fields["body_inertia"] = inertia * ratio(new, old)[:, None]
        elif short == "friction" and compiled.npair:
            # An explicit pair has a friction of its own. Any other contact takes its geoms' larger.
            before, after = (
                xp.maximum(x[compiled.pair_geom1], x[compiled.pair_geom2])[:, [0, 0, 1, 2, 2]]
                for x in (old, new)
            )
            own = fields.get("pair_friction", xp.asarray(model.pair_friction))
            fields["pair_friction"] = own * ratio(after, before)
    if "body_mass" in fields:  # the first body is the world
        fields["body_mass"] = fields["body_mass"] * (np.arange(compiled.nbody) > 0)
    for name, x in fields.items():
        if name.endswith(_UNIT):
            fields[name] = x / xp.linalg.norm(x, axis=-1, keepdims=True)
        elif xp is np and name.endswith(_NEVER_NEGATIVE) and (x < 0).any():
            raise ValueError(f"The model's {name} must not be negative, and would be {x.min():g}.")
    return fields


def edited(model: mujoco.MjModel, fields: Mapping[str, Any]) -> mujoco.MjModel:
    """A copy with these plain values, and with all that MuJoCo derives from them."""
    model = copy.copy(model)
    for name, value in fields.items():
        setattr(model.opt if "." in name else model, name.removeprefix("opt."), value)
    try:
        mujoco.mj_setConst(model, mujoco.MjData(model))
    except mujoco.FatalError as error:
        raise ValueError(f"MuJoCo refuses this {' and '.join(fields)}: {error}") from None
    return model


def ratio(new: Any, old: Any) -> Any:
    """1 where there was nothing to scale."""
    xp = jnp if is_traced((new, old)) else np
    new, old = xp.asarray(new), xp.asarray(old)
    return xp.where(old > 0, new / xp.where(old > 0, old, 1), 1)


@functools.cache
def _all_physical() -> list[str]:
    """The floats that one instance can have of its own. Whole numbers are the model's structure."""
    empty = mujoco.MjModel.from_xml_string("<mujoco/>")
    physical = sorted(name for name in MODEL_FIELDS if re.match(_PHYSICAL, name))
    return [name for name in physical if np.asarray(read(empty, name)).dtype.kind == "f"]


def _has_contacts(model: mujoco.MjModel) -> bool:
    off = mujoco.mjtDisableBit.mjDSBL_CONTACT | mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    kinds, affinities = model.geom_contype, model.geom_conaffinity
    body = model.body_weldid[model.geom_bodyid]
    touch = ((kinds[:, None] & affinities) != 0) & (body[:, None] != body)
    return not model.opt.disableflags & int(off) and bool(touch.any() or model.npair or model.nflex)
