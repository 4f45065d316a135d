"""What brax and MuJoCo Playground share: their steps, and changes to a MuJoCo model.

A change brings all that the model's compiler would have derived from it. Each derived value is
scaled by as much as its formula changes, so a model's own edits survive.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from purejaxppo.envs.adapter import Adapter
from purejaxppo.envs.suites.built import Clocked, scalars
from purejaxppo.trees import is_traced
from purejaxppo.types import Array, TimeStep

# Each parameter's place in an MJX model.
MJX_FIELDS = {
    "gravity": "opt.gravity",
    "mass": "body_mass",
    "friction": "geom_friction",
    "pair_friction": "pair_friction",
    "gear": "actuator_gear",
    "damping": "dof_damping",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PhysicsEnv(Adapter):
    env: Any
    name: str
    arguments: dict[str, Any]
    episode_length: Any = 1000

    limit_parameter = "episode_length"

    @property
    def action_space(self) -> Any:
        return gymnasium.spaces.Box(-1.0, 1.0, (self.env.action_size,), np.float32)

    def reset(self, key: Array) -> tuple[Clocked, TimeStep]:
        # Users' environments keep the key in `info`, and expect brax's own, untyped kind.
        state = self.env.reset(jax.random.key_data(key))
        return Clocked(state, jnp.int32(0)), TimeStep(state.obs)

    def step(self, key: Array, state: Clocked, action: Array) -> tuple[Clocked, TimeStep]:
        # Both suites write into the dicts of the state that they are given, so they get copies.
        inner = self.env.step(jax.tree.map(lambda x: x, state.inner), jnp.asarray(action, float))
        time = state.time + 1
        terminated, truncated = jnp.asarray(inner.done, bool), time >= self.episode_length
        ending = {"terminated": terminated, "truncated": truncated}
        now = TimeStep(inner.obs, reward=inner.reward, **ending, info=scalars(inner.metrics))
        return Clocked(inner, time), now


def read(model: Any, path: str) -> Any:
    return functools.reduce(getattr, path.split("."), model)


def without_contacts(compiled: mujoco.MjModel) -> dict[str, str]:
    """The parameters that do nothing in this model, each with the reason."""
    off = mujoco.mjtDisableBit.mjDSBL_CONTACT | mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    kinds, affinities = compiled.geom_contype, compiled.geom_conaffinity
    body = compiled.body_weldid[compiled.geom_bodyid]
    touch = ((kinds[:, None] & affinities) != 0) & (body[:, None] != body)
    if compiled.opt.disableflags & int(off) or not (touch.any() or compiled.npair):
        return dict.fromkeys(("friction", "pair_friction"), "this model has no contacts")
    return {} if compiled.npair else {"pair_friction": "this model has no explicit contact pairs"}


def changed_model(model: Any, compiled: mujoco.MjModel, changes: Mapping[str, Any]) -> Any:
    """An MJX `model` with other parameters. `compiled` is the model that it was made from."""
    fields = {MJX_FIELDS[name]: value for name, value in changes.items()}
    if "mass" in changes:
        ratios = mass_ratios(compiled, model.body_mass, changes["mass"])
        fields |= {path: read(model, path) * ratio for path, ratio in ratios.items()}
    if "friction" in changes and compiled.npair:
        # An explicit pair has a friction of its own. Any other contact takes its geoms' larger.
        before, after = (
            jnp.maximum(x[compiled.pair_geom1], x[compiled.pair_geom2])[:, [0, 0, 1, 2, 2]]
            for x in (model.geom_friction, changes["friction"])
        )
        own = changes.get("pair_friction", model.pair_friction)
        fields["pair_friction"] = own * _ratio(after, before)
    return model.tree_replace(fields)


def mass_ratios(compiled: mujoco.MjModel, before: Array, after: Array) -> dict[str, Array]:
    """By how much each field that follows the bodies' masses changes. Their shapes are kept."""
    old, new = (_derived(compiled, mass) for mass in (before, after))
    same = (jnp.asarray(before) == after).all()  # then not even the rounding changes
    return {path: jnp.where(same, 1, _ratio(new[path], old[path])) for path in old}


class _Pose(NamedTuple):
    """A model's Jacobians at `qpos0`, where MuJoCo derives its constants. V counts the DOFs."""

    bodies: np.ndarray  # [bodies, 2, 3, V]: of each one's centre of mass, and of its rotation
    inertias: np.ndarray  # [bodies, V, V]: what each kilogram of it adds to the mass matrix
    tendons: np.ndarray  # [tendons, V]
    subtrees: np.ndarray  # [bodies, bodies]: whether the second is the first, or under it
    averages: np.ndarray  # [V, V]: the three DOFs of a ball, or of half a free joint, share a value


def _derived(compiled: mujoco.MjModel, mass: Any) -> dict[str, Any]:
    """What `mj_setConst` derives from the mass matrix M: mostly diagonals of J·M⁻¹·Jᵀ."""
    pose, xp = _pose(compiled), jnp if is_traced(mass) else np
    mass = xp.asarray(mass)
    matrix = xp.tensordot(mass, pose.inertias, 1) + np.diag(compiled.dof_armature)
    inverse = xp.linalg.inv(matrix)
    return {
        "body_inertia": mass[:, None],
        "body_subtreemass": pose.subtrees @ mass,
        "body_invweight0": (pose.bodies @ inverse * pose.bodies).sum((2, 3)),
        "dof_invweight0": pose.averages @ xp.diagonal(inverse),
        "tendon_invweight0": (pose.tendons @ inverse * pose.tendons).sum(1),
        "stat.meaninertia": xp.trace(matrix),
    }


@functools.lru_cache(maxsize=16)
def _pose(model: mujoco.MjModel) -> _Pose:
    data = mujoco.MjData(model)
    mujoco.mj_fwdPosition(model, data)
    bodies, subtrees = np.zeros((model.nbody, 2, 3, model.nv)), np.eye(model.nbody)
    for body in reversed(range(1, model.nbody)):
        mujoco.mj_jacBodyCom(model, data, *bodies[body], body)
        subtrees[model.body_parentid[body]] += subtrees[body]

    moving, turning = bodies[:, 0], data.ximat.reshape(-1, 3, 3).mT @ bodies[:, 1]
    per_kilogram = model.body_inertia / np.where(model.body_mass, model.body_mass, 1)[:, None]
    inertias = moving.mT @ moving + turning.mT @ (per_kilogram[..., None] * turning)

    tendons = np.zeros((model.ntendon, model.nv))
    for dof, unit in enumerate(np.eye(model.nv)):
        data.qvel = unit
        mujoco.mj_fwdVelocity(model, data)
        tendons[:, dof] = data.ten_velocity

    first = model.jnt_dofadr[model.dof_jntid]
    group = first + (np.arange(model.nv) - first) // 3
    return _Pose(bodies, inertias, tendons, subtrees, (group[:, None] == group).astype(float))


def _ratio(new: Any, old: Any) -> Array:
    return jnp.where(old > 0, new / jnp.where(old > 0, old, 1), 1)
