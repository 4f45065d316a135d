"""Changes to an MJX model, with all that `mj_setConst` would derive from them, in JAX.

Each derived value moves by as much as its formula does, so a model's own edits survive.
"""

import copy
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from purejaxppo.envs.mujoco import fields
from purejaxppo.envs.mujoco.fields import ratio, read
from purejaxppo.envs.mujoco.imports import mjx
from purejaxppo.trees import is_traced

# MJX leaves out the code for each of these wherever the model was compiled with a zero.
SWITCHED = ("dof_frictionloss", "tendon_frictionloss", "body_gravcomp")
FLUID = ("opt.density", "opt.viscosity", "opt.wind")
_INERTIAL = ("body_mass", "body_inertia", "dof_armature", "tendon_armature")
_GEOMETRY = ("qpos0", "body_pos", "body_quat", "body_ipos", "body_iquat", "jnt_pos", "jnt_axis")
_OF_TENDONS = ("site_pos", "geom_pos", "geom_quat", "geom_size")
_OF_MUSCLES = ("actuator_gear", "actuator_cranklength")
_NEGLIGIBLE = 1e-9  # of a body's larger inverse weight, beside its smaller


class _Pose(NamedTuple):
    """A model at `qpos0`, where MuJoCo derives its constants. V counts the degrees of freedom."""

    bodies: Any  # [bodies, 2, 3, V]: the Jacobians of each one's centre of mass, and its rotation
    ximat: Any  # [bodies, 3, 3]
    xpos: Any
    xmat: Any
    tendons: Any  # [tendons, V]
    lengths: Any  # [tendons]
    actuators: Any  # [actuators, V]


def fixed(model: Any, compiled: mujoco.MjModel) -> dict[str, str]:
    """`fields.inert`, and the fields that cannot differ between instances of this MJX model."""
    engine = "Warp" if _is_warp(model) else "MJX"
    each = {k: _leaf(model, k) for k in fields.names(compiled)}
    lacking = [k for k, x in each.items() if x is None or x.shape != np.shape(read(compiled, k))]
    return dict.fromkeys(lacking, f"{engine} keeps it constant") | fields.inert(compiled)


def refuse_switched_off(compiled: mujoco.MjModel, changes: Mapping[str, Any]) -> None:
    in_fluid = any(np.any(read(compiled, name)) for name in FLUID)
    for name in changes.keys() & {*SWITCHED, *FLUID}:
        on = read(compiled, name) if name in SWITCHED else in_fluid
        if not is_traced(changes[name]) and np.any((np.asarray(changes[name]) != 0) & (on == 0)):
            raise ValueError(
                f"The environment parameter {name!r} must stay 0 wherever the model was built "
                "with 0, as MJX has left out the code for that."
            )


def changed_model(model: Any, compiled: mujoco.MjModel, changes: Mapping[str, Any]) -> Any:
    """An MJX `model` with other parameters. `compiled` is the model that it was made from."""
    given = fields.expanded(model, compiled, changes)
    new = model.tree_replace({k: jnp.asarray(x, read(model, k).dtype) for k, x in given.items()})
    found = {}
    for name in given.keys() & {"dof_frictionloss", "tendon_frictionloss"}:
        if not _is_warp(model):  # MJX's solver takes a loss of 0 for one without a bound
            has_row = getattr(model._impl, name.replace("_", "_has"))
            found[name] = jnp.maximum(read(new, name), has_row * np.float32(mujoco.mjMINVAL))
    if "geom_size" in given:
        found |= _bounding_volumes(model, compiled, new.geom_size)
    geometry = _geometry(compiled)
    if given.keys() & {*_INERTIAL, *geometry, "eq_data"}:
        poses = [_pose(x, compiled, geometry) for x in (model, new)]
        before, after = (
            _derived(compiled, pose, *(read(x, name) for name in _INERTIAL))
            for pose, x in zip(poses, (model, new), strict=True)
        )
        # Where nothing has changed, not even the rounding does.
        same = jnp.array([(read(model, k) == read(new, k)).all() for k in given]).all()
        derived = {k: read(new, k) * ratio(after[k], x) for k, x in before.items()}
        derived["tendon_length0"] = new.tendon_length0 + (poses[1].lengths - poses[0].lengths)
        derived["eq_data"] = _with_anchors(compiled, poses[1], new.eq_data)
        for name, value in derived.items():
            found[name] = jnp.where(same, present := read(new, name), value).astype(present.dtype)
    return new.tree_replace(found)


def mass_ratios(compiled: mujoco.MjModel, before: Any, after: Any) -> dict[str, Any]:
    """By how much each field that follows the bodies' masses changes. Their shapes are kept."""

    def derived(mass: Any) -> dict[str, Any]:
        inertia = compiled.body_inertia * ratio(mass, compiled.body_mass)[:, None]
        armatures = compiled.dof_armature, compiled.tendon_armature
        found = _derived(compiled, _compiled_pose(compiled), mass, inertia, *armatures)
        return found | {"body_inertia": mass[:, None]}

    old, new = derived(before), derived(after)
    same = (jnp.asarray(before) == after).all()
    return {name: jnp.where(same, 1, ratio(new[name], old[name])) for name in old}


def _leaf(model: Any, name: str) -> Any:
    """The field, if it is an array that `vmap` can give each instance."""
    path = fields.ALIASES.get(name, name)
    value = functools.reduce(lambda x, part: getattr(x, part, None), path.split("."), model)
    if _is_warp(model):
        from mujoco.mjx.warp.types import _BATCH_DIM

        value = value if _BATCH_DIM["Model"].get(path.replace(".", "__")) else None
    return value if isinstance(value, jax.Array) else None


def _is_warp(model: Any) -> bool:
    return model.impl == mjx.Impl.WARP


def _geometry(compiled: mujoco.MjModel) -> tuple[str, ...]:
    """The fields that change this model's pose."""
    muscles = (compiled.actuator_gaintype == mujoco.mjtGain.mjGAIN_MUSCLE).any()
    return _GEOMETRY + _OF_TENDONS * bool(compiled.ntendon) + _OF_MUSCLES * bool(muscles)


def _derived(compiled: mujoco.MjModel, pose: _Pose, *inertial: Any) -> dict[str, Any]:
    """What follows from the mass matrix M: mostly diagonals of J·M⁻¹·Jᵀ."""
    xp = jnp if is_traced((pose, inertial)) else np
    pose, (mass, inertia, armature, of_tendons) = jax.tree.map(xp.asarray, (pose, inertial))
    moving, turning = pose.bodies[:, 0], pose.ximat.mT @ pose.bodies[:, 1]
    rows = xp.concatenate([*moving, *turning, pose.tendons])
    weights = xp.concatenate([mass.repeat(3), inertia.ravel(), of_tendons])
    matrix = rows.T @ (weights[:, None] * rows) + xp.diag(armature)
    inverse = xp.linalg.inv(matrix)

    subtrees = np.eye(compiled.nbody)
    for body in reversed(range(1, compiled.nbody)):
        subtrees[compiled.body_parentid[body]] += subtrees[body]
    # The three degrees of freedom of a ball, or of half a free joint, share a value.
    first = compiled.jnt_dofadr[compiled.dof_jntid]
    group = first + (np.arange(compiled.nv) - first) // 3
    of_bodies = (pose.bodies @ inverse * pose.bodies).sum((2, 3))
    larger = of_bodies.max(1, keepdims=True)  # which stands in for a motion that it lacks
    return {
        "body_subtreemass": subtrees @ mass,
        "body_invweight0": xp.where(of_bodies < _NEGLIGIBLE * larger, larger, of_bodies),
        "dof_invweight0": (group[:, None] == group).astype(float) @ xp.diagonal(inverse),
        "tendon_invweight0": (pose.tendons @ inverse * pose.tendons).sum(1),
        "actuator_acc0": xp.linalg.norm(pose.actuators @ inverse, axis=1),
        "stat.meaninertia": xp.trace(matrix),
    }


def _with_anchors(compiled: mujoco.MjModel, pose: _Pose, eq_data: Any) -> Any:
    """A `connect` of two bodies has its anchor in the first one's frame, and then the other's."""
    is_connect = compiled.eq_type == mujoco.mjtEq.mjEQ_CONNECT
    (rows,) = np.nonzero(is_connect & (compiled.eq_objtype == mujoco.mjtObj.mjOBJ_BODY))
    if not rows.size:
        return eq_data
    one, two = compiled.eq_obj1id[rows], compiled.eq_obj2id[rows]
    in_world = pose.xpos[one] + jnp.einsum("eij,ej->ei", pose.xmat[one], eq_data[rows, :3])
    anchors = jnp.einsum("eji,ej->ei", pose.xmat[two], in_world - pose.xpos[two])
    return eq_data.at[rows, 3:6].set(anchors.astype(eq_data.dtype))


def _pose(model: Any, compiled: mujoco.MjModel, geometry: tuple[str, ...]) -> _Pose:
    values = {name: read(model, name) for name in geometry}
    if not is_traced(values) and all(
        np.allclose(x, read(compiled, name), 1e-6, 1e-9) for name, x in values.items()
    ):
        return _compiled_pose(compiled)
    return _pose_function(compiled)(values)


@functools.lru_cache(maxsize=16)
def _compiled_pose(model: mujoco.MjModel) -> _Pose:
    data = mujoco.MjData(model)
    mujoco.mj_fwdPosition(model, data)
    bodies = np.zeros((model.nbody, 2, 3, model.nv))
    for body in range(1, model.nbody):
        mujoco.mj_jacBodyCom(model, data, *bodies[body], body)
    tendons, actuators = np.zeros((model.ntendon, model.nv)), np.zeros((model.nu, model.nv))
    for dof, unit in enumerate(np.eye(model.nv)):
        data.qvel = unit
        mujoco.mj_fwdVelocity(model, data)
        tendons[:, dof], actuators[:, dof] = data.ten_velocity, data.actuator_velocity
    ximat, xmat = data.ximat.reshape(-1, 3, 3), data.xmat.reshape(-1, 3, 3)
    return _Pose(bodies, ximat, data.xpos, xmat, tendons, data.ten_length, actuators)


@functools.lru_cache(maxsize=16)
def _pose_function(compiled: mujoco.MjModel) -> Any:
    """`_compiled_pose`, as a function of the geometry."""
    bare = copy.copy(compiled)  # without the contacts, of which MJX lacks some that Warp has
    bare.geom_contype = bare.geom_conaffinity = bare.body_contype = bare.body_conaffinity = 0
    bare.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    with jax.ensure_compile_time_eval():
        skeleton, blank = mjx.put_model(bare, impl="jax"), mjx.make_data(bare, impl="jax")

    @jax.jit
    def pose(geometry: dict[str, Any]) -> _Pose:
        model = skeleton.tree_replace(geometry)
        data = blank.replace(qpos=model.qpos0)
        for stage in (mjx.kinematics, mjx.com_pos, mjx.tendon, mjx.transmission):
            data = stage(model, data)
        jacobians = jax.vmap(mjx.jac, (None, None, 0, 0))
        bodies = jnp.stack(jacobians(model, data, data.xipos, jnp.arange(model.nbody)), 1).mT
        own = data._impl.ten_J, data.ten_length, data._impl.actuator_moment
        return _Pose(bodies, data.ximat, data.xpos, data.xmat, *own)

    return pose


def _bounding_volumes(model: Any, compiled: mujoco.MjModel, size: Any) -> dict[str, Any]:
    """Of the geoms that are shapes. The size of a mesh or a height field is its asset's."""
    kinds, kind = mujoco.mjtGeom, compiled.geom_type[:, None]
    is_shape = (kind >= int(kinds.mjGEOM_SPHERE)) & (kind <= int(kinds.mjGEOM_BOX))
    radius, half = size[:, :1], size[:, 1:2]
    is_rod = (kind == kinds.mjGEOM_CAPSULE) | (kind == kinds.mjGEOM_CYLINDER)
    height = half + radius * (kind == kinds.mjGEOM_CAPSULE)
    box = jnp.where(kind == kinds.mjGEOM_SPHERE, radius, size)
    box = jnp.where(is_rod, jnp.concatenate([radius, radius, height], 1), box)
    rbound = jnp.select(
        [kind == kinds.mjGEOM_BOX, kind == kinds.mjGEOM_CYLINDER],
        [jnp.linalg.norm(size, axis=1, keepdims=True), jnp.hypot(radius, half)],
        box.max(1, keepdims=True),
    )
    aabb = jnp.concatenate([0 * box, box], 1)
    return {
        "geom_size": jnp.where(is_shape | (kind == kinds.mjGEOM_PLANE), size, model.geom_size),
        "geom_rbound": jnp.where(is_shape[:, 0], rbound[:, 0], model.geom_rbound),
        "geom_aabb": jnp.where(is_shape, aabb, model.geom_aabb.reshape(-1, 6)).reshape(
            model.geom_aabb.shape
        ),
    }
