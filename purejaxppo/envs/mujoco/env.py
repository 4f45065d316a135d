"""`MujocoEnv`: the base of a task that is written once, in JAX, for any of MuJoCo's engines."""

import dataclasses
import functools
import os
import sys
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct

from purejaxppo.config.validators import REPEATS, one_of, unknown_name
from purejaxppo.envs.adapter import Physical
from purejaxppo.envs.mujoco import c_engine, fields
from purejaxppo.envs.mujoco.data import Data
from purejaxppo.envs.parameters import changed
from purejaxppo.speed import backend
from purejaxppo.trees import is_traced
from purejaxppo.types import Array

_ENGINES = one_of("auto", "c", "mjx", "warp")
_IMPLS = {"mjx": "jax", "warp": "warp"}


class _Loaded:
    """A compiled model. The engines keep copies of it, so it must not change."""

    def __init__(self, xml: Any, model: mujoco.MjModel) -> None:
        self.xml, self.model, self._checksum = xml, model, _checksum(model)

    def unchanged(self) -> mujoco.MjModel:
        if _checksum(self.model) != self._checksum:
            raise ValueError(
                "A MujocoEnv's model is for reading, and this one was edited. Set its fields as "
                "env_params, or override edit_spec(spec)."
            )
        return self.model


def _checksum(model: mujoco.MjModel) -> int:
    return zlib.crc32(b"".join(x.tobytes() for x in fields.described(model).values()))


def _internal(pytree_node: bool) -> Any:
    metadata = {"pytree_node": pytree_node, "parameter": False}
    return dataclasses.field(
        default=None, kw_only=True, repr=False, compare=False, metadata=metadata
    )


@struct.dataclass
class MujocoEnv(Physical):
    """A robot from its MJCF file. A subclass adds `reset` and `step`, and any fields of its own.

    Attributes:
        xml: the file's path, or its text. A class's relative path starts at that class's file,
            or in a notebook at the working folder.
        substeps: the steps of physics in one call of `simulate`.
        engine: "c", "mjx" or "warp". "auto" takes C on a CPU, and MJX elsewhere.
    """

    xml: ClassVar[str | os.PathLike[str]]
    substeps: ClassVar[int] = 1
    safe_text = ("engine",)

    engine: str = struct.field(pytree_node=False, default="auto", kw_only=True)
    # Plain changes are in the model, and traced ones wait here for the engine.
    _loaded: Any = _internal(pytree_node=False)
    _changes: Any = _internal(pytree_node=True)

    def __post_init__(self) -> None:
        _ = self._engine, self.model  # so that a mistake in either shows at once

    @staticmethod
    def edit_spec(spec: mujoco.MjSpec) -> None:
        """Override it to change the model before it is compiled, as to add a floor or a sensor."""

    # Simulating

    def initial(self, *, keyframe: str | int | None = None, **state: Any) -> Data:
        """The model's first state or a keyframe's, with any of `qpos=`, `qvel=` and the like."""
        data = Data.at_rest(self.model, None if keyframe is None else self._id("key", keyframe))
        if keyframe is None and {"qpos0", "body_pos", "body_quat"} & set(self._changes or ()):
            mocap = self.model.body_mocapid.argsort()[self.model.nbody - self.model.nmocap :]
            pos, quat = (self.parameter(f"body_{x}")[mocap] for x in ("pos", "quat"))
            data = data.replace(qpos=self.parameter("qpos0"), mocap_pos=pos, mocap_quat=quat)
        return self._advanced(data.replace(**state), 0)

    def simulate(self, data: Data, ctrl: Array, *, substeps: int | None = None) -> Data:
        """After `substeps` steps of physics under these controls. A failure gives NaN."""
        steps = REPEATS.apply("substeps", self.substeps if substeps is None else substeps)
        return self._advanced(data.replace(ctrl=ctrl), steps)

    @property
    def model(self) -> mujoco.MjModel:
        """MuJoCo's own, to read. It has the parameters that were given as plain values."""
        if not hasattr(self, "xml"):
            raise ValueError(f"{type(self).__name__} needs `xml`, the path of its MJCF file.")
        if self._loaded is None or self._loaded.xml != self.xml:
            object.__setattr__(self, "_loaded", _Loaded(self.xml, self._compiled()))
        return self._loaded.model

    @property
    def action_space(self) -> gymnasium.spaces.Box:
        """Each actuator's `ctrlrange`, or no bounds where it has none."""
        if not self.model.nu:
            raise ValueError(f"{type(self).__name__} needs actuators, or its own action_space.")
        limited = self.model.actuator_ctrllimited.astype(bool)[:, None]
        low, high = np.where(limited, self.model.actuator_ctrlrange, (-np.inf, np.inf)).T
        return gymnasium.spaces.Box(np.float32(low), np.float32(high))

    @property
    def dt(self) -> Any:
        """The seconds that one call of `simulate` covers."""
        return self.substeps * (self._changes or {}).get("opt.timestep", self.model.opt.timestep)

    # Looking up by name

    def sensor(self, data: Data, *names: str) -> Array:
        """The readings of these sensors, one after another."""
        each = (self.model.sensor(self._id("sensor", name)) for name in names)
        return jnp.concatenate([data.sensordata[x.adr[0] : x.adr[0] + x.dim[0]] for x in each])

    def joint(self, data: Data, name: str) -> SimpleNamespace:
        """Its part of `qpos` and of `qvel`."""
        number, model = self._id("joint", name), self.model
        qpos = slice(*np.append(model.jnt_qposadr, model.nq)[number : number + 2])
        qvel = slice(*np.append(model.jnt_dofadr, model.nv)[number : number + 2])
        return SimpleNamespace(qpos=data.qpos[qpos], qvel=data.qvel[qvel])

    def body(self, data: Data, name: str) -> SimpleNamespace:
        """Its `xpos`, `xquat`, `xmat`, `cvel` and `subtree_com`."""
        number, parts = self._id("body", name), ("xpos", "xquat", "xmat", "cvel", "subtree_com")
        return SimpleNamespace(**{part: getattr(data, part)[number] for part in parts})

    def site(self, data: Data, name: str) -> SimpleNamespace:
        """Its `xpos` and `xmat`."""
        number = self._id("site", name)
        return SimpleNamespace(xpos=data.site_xpos[number], xmat=data.site_xmat[number])

    def parameter(self, name: str) -> Array:
        """A field of the model as this instance has it, such as "mass" or "dof_armature"."""
        own = fields.expanded(self.model, self.model, self._changes or {})
        try:
            value = own.get(fields.ALIASES.get(name, name), fields.read(self.model, name))
        except AttributeError:
            raise unknown_name("field of the model", name, fields.names(self.model)) from None
        return jnp.asarray(value)

    # What the parameters know of it

    @property
    def model_fields(self) -> dict[str, Any]:
        left_out = {*self.inert, *self._own_names}
        named = (x for x in fields.names(self.model) if x not in left_out)
        return {name: np.array(fields.read(self.model, name)) for name in named}

    @property
    def inert(self) -> dict[str, str]:
        reasons = fields.inert(self.model)
        if self._engine != "c":
            from purejaxppo.envs.mujoco import constants

            reasons = constants.fixed(self._mjx_model(_IMPLS[self._engine]), self.model)
        return {name: why for name, why in reasons.items() if name not in self._own_names}

    @property
    def mjx_model(self) -> Any:
        return self._mjx_model(_IMPLS.get(self._engine, "jax"))

    @property
    def control_facts(self) -> dict[str, Any]:
        actuators = [self.model.actuator(i).name for i in range(self.model.nactuator)]
        return {"dt": self.dt, "substeps": self.substeps, "actuators": actuators}

    @property
    def model_summary(self) -> dict[str, Any]:
        # Rounded, since another machine may compile the last bits otherwise.
        each = fields.described(self.model).items()
        rounded = {f"model's {name}": np.round(x + 0.0, 6) + 0.0 for name, x in each}
        return rounded | {"substeps": self.substeps}

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        own = {name: changes[name] for name in self._own_names & set(changes)}
        env = dataclasses.replace(self, **own) if own else self
        physics = (env._changes or {}) | {k: x for k, x in changes.items() if k not in own}
        if is_traced(physics) or not physics:
            return changed(env, _changes=physics or None)
        model = fields.edited(env.model, fields.expanded(env.model, env.model, physics))
        return changed(env, _loaded=_Loaded(env.xml, model), _changes=None)

    @property
    def _own_names(self) -> set[str]:
        """A field of the subclass hides a short name of the model's."""
        return {field.name for field in dataclasses.fields(self)}

    @property
    def _engine(self) -> str:
        """A subclass may set it as it sets `xml`, which is no default to a dataclass."""
        engine = _ENGINES.apply(
            "engine", type(self).engine if self.engine == "auto" else self.engine
        )
        return engine if engine != "auto" else "c" if backend.is_cpu() else "mjx"

    def _mjx_model(self, impl: str) -> Any:
        return _mjx_engine().on_device(impl, self.model)[0]

    def _advanced(self, data: Data, steps: int) -> Data:
        engine: Callable = c_engine.advanced
        if impl := _IMPLS.get(self._engine):
            engine = functools.partial(_mjx_engine().advanced, impl)
        with jax.default_matmul_precision("highest"):
            return engine(self._loaded.unchanged(), self._changes or {}, data, steps)

    def _id(self, kind: str, name: str | int) -> int:
        lookup = getattr(self.model, kind)
        count = getattr(self.model, "njnt" if kind == "joint" else f"n{kind}")
        known = [lookup(number).name for number in range(count)]
        if isinstance(name, int) and name in range(count):
            return name
        if not name or name not in known:
            raise unknown_name("keyframe" if kind == "key" else kind, name, filter(None, known))
        return known.index(name)

    def _compiled(self) -> mujoco.MjModel:
        if (text := os.fspath(self.xml)).lstrip().startswith("<"):
            where, load = f"{type(self).__name__}.xml", mujoco.MjSpec.from_string
        else:
            owner = next((x for x in type(self).__mro__ if vars(x).get("xml") == self.xml), None)
            file = getattr(sys.modules.get(getattr(owner, "__module__", "")), "__file__", None)
            path = Path(file or "_").absolute().parent / Path(text).expanduser()
            if not path.is_file():
                raise ValueError(f"{type(self).__name__}.xml names {path}, which is no file.")
            where, text, load = str(path), str(path), mujoco.MjSpec.from_file
        try:
            self.edit_spec(spec := load(text))
            return spec.compile()
        except ValueError as error:
            raise ValueError(f"MuJoCo cannot load {where}: {str(error).strip()}") from None


def _mjx_engine() -> Any:
    """MJX takes seconds to import, which the C engine does without."""
    from purejaxppo.envs.mujoco import mjx_engine

    return mjx_engine
