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
ALIASES = SHORT_NAMES | {"kp": "actuator_gainprm"}  # the suites trace only the first by default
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
    "jnt_stiffness": ("qpos_spring",),
    "dof_frictionloss": ("dof_solref", "dof_solimp"),
}
_NEVER_NEGATIVE = ("mass", "inertia", "friction", "frictionloss", "damping", "armature", "_size")
_STRUCTURE = """
    body_parentid jnt_type jnt_limited geom_type geom_contype geom_conaffinity geom_condim
    actuator_trnid actuator_dyntype actuator_gaintype actuator_biastype sensor_type sensor_objid
    key_qpos opt.integrator opt.cone opt.solver opt.iterations opt.disableflags opt.enableflags
"""
_UNIT = ("quat", "jnt_axis")


def read(model: Any, name: str) -> Any:
    """Of MuJoCo's model or of MJX's, by any of its names."""
    return functools.reduce(getattr, ALIASES.get(name, name).split("."), model)


def names(model: mujoco.MjModel) -> list[str]:
    """Those that can be changed."""
    idle = inert(model)
    return [x for x in dict.fromkeys([*ALIASES, *_all_physical()]) if x not in idle]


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
    if not (model.opt.density or model.opt.viscosity):
        reasons["opt.wind"] = "this model's air has no density or viscosity"
    if not model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_OVERRIDE):
        overrides = (name for name in _all_physical() if name.startswith("opt.o_"))
        reasons |= dict.fromkeys(overrides, "this model's override flag is off")
    if not _are_servos(model).any():
        reasons["kp"] = "this model has no position servos"
    if not model.npair:
        reasons["pair_friction"] = "this model has no explicit contact pairs"
    if not _has_contacts(model):
        fields = *(f"geom_{x}" for x in _OF_CONTACTS), "pair_friction"
        reasons |= dict.fromkeys(fields, "this model has no contacts")
    return reasons | {short: reasons[x] for short, x in ALIASES.items() if x in reasons}


def expanded(model: Any, compiled: mujoco.MjModel, changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes` to `model` under MuJoCo's own names. `compiled` is the model that it was made from.

    `mass` brings the inertias along, `friction` that of the explicit pairs, and `kp` the servos'
    feedback. A field that comes under both of its names takes both changes.
    """
    xp = jnp if is_traced((changes, [read(model, name) for name in changes])) else np
    fields = {k: xp.asarray(x) for k, x in changes.items() if ALIASES.get(k, k) == k}
    for short in [name for name in changes if name not in fields]:
        name, new = ALIASES[short], xp.asarray(changes[short])
        old = xp.asarray(read(model, name))
        if short == "kp":
            new = xp.where(_are_servos(compiled)[:, None], new, old)
            bias = fields.get("actuator_biasprm", xp.asarray(model.actuator_biasprm))
            fields["actuator_biasprm"] = bias - (new - old)[:, :1] * np.eye(1, bias.shape[1], 1)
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
        if xp is np:
            _refuse_impossible(name, x)
        if name.endswith(_UNIT):
            fields[name] = x / xp.linalg.norm(x, axis=-1, keepdims=True)
    # A free body starts where it is placed.
    free = compiled.jnt_type == mujoco.mjtJoint.mjJNT_FREE
    for name, places in ("body_pos", range(3)), ("body_quat", range(3, 7)):
        if name in fields and free.any():
            moved = (fields[name] - xp.asarray(read(model, name)))[compiled.jnt_bodyid[free]]
            into = np.eye(compiled.nq)[(compiled.jnt_qposadr[free, None] + places).ravel()]
            fields["qpos0"] = fields.get("qpos0", xp.asarray(model.qpos0)) + moved.ravel() @ into
    return fields


def described(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    """All that makes its physics, but for its assets."""
    own = (name for name in _all_physical() if not re.search(_DERIVED, name))
    each = [*(name for name in own if not name.endswith(_UNREAD)), *_STRUCTURE.split()]
    return {name: x for name in each if (x := np.asarray(read(model, name))).size}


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


def _refuse_impossible(name: str, x: np.ndarray) -> None:
    if name.endswith(_NEVER_NEGATIVE) and (x < 0).any():
        raise ValueError(f"The model's {name} must not be negative, and would be {x.min():g}.")
    if name == "opt.timestep" and x <= 0:
        raise ValueError(f"The model's {name} must be above 0, and would be {x:g}.")
    if name.endswith(_UNIT) and not x.any(-1).all():
        raise ValueError(f"The model's {name} would have a row of zeros, which is no direction.")


def _are_servos(model: mujoco.MjModel) -> np.ndarray:
    """Whose force is kp · (control - position), and any damping."""
    gain, is_affine = (
        model.actuator_gainprm[:, 0],
        model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE,
    )
    return is_affine & (gain > 0) & np.isclose(gain, -model.actuator_biasprm[:, 1])


def _has_contacts(model: mujoco.MjModel) -> bool:
    off = mujoco.mjtDisableBit.mjDSBL_CONTACT | mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    kinds, affinities = model.geom_contype, model.geom_conaffinity
    body = model.body_weldid[model.geom_bodyid]
    touch = ((kinds[:, None] & affinities) != 0) & (body[:, None] != body)
    return not model.opt.disableflags & int(off) and bool(touch.any() or model.npair or model.nflex)
