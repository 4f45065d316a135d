"""brax's environments, raw: its training wrappers replay one first state and drop the last."""

import contextlib
import copy
import dataclasses
import inspect
import operator
import warnings
from types import SimpleNamespace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.envs.mujoco import constants, fields
from purejaxppo.envs.mujoco.fields import SHORT_NAMES
from purejaxppo.envs.parameters import with_parameters
from purejaxppo.envs.suites.built import Clocked
from purejaxppo.envs.suites.physics import PhysicsEnv, further_fields
from purejaxppo.trees import is_traced
from purejaxppo.types import Array, TimeStep

with contextlib.redirect_stdout(None):  # MJX prints which of its optional parts it lacks
    from brax import envs, fluid
    from brax.envs.wrappers import training

_TRAINING_WRAPPERS = (
    training.AutoResetWrapper,
    training.EpisodeWrapper,
    training.EvalWrapper,
    training.VmapWrapper,
    training.DomainRandomizationVmapWrapper,
)
# Each parameter's place in the system, for brax's own backends.
_FIELDS = SHORT_NAMES | {
    "gravity": "gravity",
    "mass": "link.inertia.mass",
    "gear": "actuator.gear",
    "damping": "dof.damping",
}
_UNREAD = {"Ant": ("contact_cost_weight",)}


def _clip(*arrays: Any, **bounds: Any) -> Array:
    return jnp.clip(*arrays, **{name.removeprefix("a_"): x for name, x in bounds.items()})


# brax's fluid forces, and so swimmer, call `clip` with `a_min`, which JAX no longer takes.
fluid.jp = SimpleNamespace(**vars(jnp) | {"clip": _clip})


class BraxEnv(PhysicsEnv):
    @property
    def parameters(self) -> dict[str, Any]:
        raw = self.env.unwrapped
        physics = {name: operator.attrgetter(path)(raw.sys) for name, path in _physics(raw).items()}
        # brax keeps a constructor's argument, such as a reward's weight, as `_argument`.
        kept = {name: getattr(raw, f"_{name}", None) for name in _arguments(type(raw))}
        weights = {k: v for k, v in kept.items() if isinstance(v, float | jax.Array)}
        found, inert = {"episode_length": self.episode_length, **physics, **weights}, self.inert
        return {name: value for name, value in found.items() if name not in inert}

    @property
    def mjx_model(self) -> Any:
        raw = self.env.unwrapped
        return raw.sys if _physics(raw) is SHORT_NAMES else None

    @property
    def model_fields(self) -> dict[str, Any]:
        model = self.mjx_model
        return {} if model is None else further_fields(model, model.mj_model)

    @property
    def control_facts(self) -> dict[str, Any]:
        raw = self.env.unwrapped
        return {"dt": raw.dt, "substeps": raw._n_frames} if _physics(raw) else {}

    @property
    def structural(self) -> set[str]:
        return _arguments(type(self.env.unwrapped)) - set(self.parameters)

    @property
    def inert(self) -> dict[str, str]:
        raw = self.env.unwrapped
        if not _physics(raw):
            return {}
        model = raw.sys.mj_model
        reasons = {k: why for k, why in fields.inert(model).items() if k in SHORT_NAMES}
        reasons |= {} if self.mjx_model is None else constants.fixed(raw.sys, model)
        if type(raw).__module__.startswith("brax."):
            reasons |= dict.fromkeys(_UNREAD.get(type(raw).__name__, ()), "brax never reads it")
        if raw.backend not in ("spring", "positional"):
            return reasons
        reasons["damping"] = f"the {raw.backend} backend ignores the joints' damping"
        if np.asarray(raw.sys.spring_mass_scale) == 1:
            reasons["mass"] = f"the {raw.backend} backend gives each link of this model mass 1"
        return reasons

    def replace(self, **parameters: Any) -> Self:
        limit = parameters.pop("episode_length", self.episode_length)
        return dataclasses.replace(self, env=_changed(self.env, parameters), episode_length=limit)

    def step(self, key: Array, state: Clocked, action: Array) -> tuple[Clocked, TimeStep]:
        state, now = super().step(key, state, action)
        if type(self.env.unwrapped).__module__.startswith("brax."):
            return state, now
        # A user's `done` may hold the limit, and we cannot lift it.
        return state, now.replace(terminated=now.terminated & ~now.truncated)


def _physics(raw: Any) -> dict[str, str]:
    if not isinstance(raw, envs.PipelineEnv) or not hasattr(raw, "sys"):  # `fast` has none
        return {}
    return SHORT_NAMES if raw.backend == "mjx" else _FIELDS


def _arguments(kind: type) -> set[str]:
    own = inspect.signature(kind).parameters.values()
    named = {argument.name for argument in own if argument.kind is not argument.VAR_KEYWORD}
    passes_on = len(named) < len(own)  # brax's own hand **kwargs to PipelineEnv
    return named | {"backend", "n_frames", "debug"} if passes_on else named


def _changed(env: Any, parameters: dict[str, Any]) -> Any:
    env = copy.copy(env)
    if isinstance(env, envs.Wrapper):
        env.env = _changed(env.env, parameters)
        return env
    weights = _arguments(type(env)) - set(_physics(env))
    physics = {name: x for name, x in parameters.items() if name not in weights}
    vars(env).update({f"_{name}": x for name, x in parameters.items() if name not in physics})
    if physics:
        env.sys = _changed_system(env.sys, _physics(env), physics)
    return env


def _changed_system(system: Any, paths: dict[str, str], changes: dict[str, Any]) -> Any:
    """brax's own backends find their contacts with MJX, and keep all else in their own fields."""
    shared = {name: x for name, x in changes.items() if paths.get(name) == SHORT_NAMES.get(name)}
    own = {paths[name]: x for name, x in changes.items() if name not in shared}
    if "mass" in changes and "mass" not in shared:
        with_world = [
            (jnp if is_traced(x) else np).pad(x, (1, 0))
            for x in (system.link.inertia.mass, changes["mass"])
        ]
        ratios = constants.mass_ratios(system.mj_model, *with_world)
        own["link.inertia.i"] = system.link.inertia.i * ratios["body_inertia"][1:, None]
        own["link.invweight"] = system.link.invweight * ratios["body_invweight0"][1:, 0]
        own["dof.invweight"] = system.dof.invweight * ratios["dof_invweight0"]
    constants.refuse_switched_off(system.mj_model, shared)
    return constants.changed_model(system, system.mj_model, shared).tree_replace(own)


def names() -> list[str]:
    return list(envs._envs)


def make(name: str, parameters: dict[str, Any]) -> BraxEnv:
    taken = _arguments(kind := envs._envs[name]) - set(_UNREAD.get(kind.__name__, ()))
    arguments = {k: v for k, v in parameters.items() if k in taken}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Brax System, pip")  # a notice about its maintenance
        env = envs.get_environment(name, **arguments)
    rest = {k: v for k, v in parameters.items() if k not in arguments}
    return with_parameters(BraxEnv(env, f"brax/{name}", arguments), rest)


def adapt(env: Any) -> BraxEnv:
    """Takes off the training wrappers, whose work the loop does, and keeps their time limit."""
    limit = BraxEnv.episode_length

    def stripped(env: Any) -> Any:
        nonlocal limit
        if isinstance(env, training.DomainRandomizationVmapWrapper):
            raise ValueError("Give brax's environment without its randomisation: use randomize=.")
        if isinstance(env, training.EpisodeWrapper):
            if env.action_repeat != 1:
                raise ValueError("Set action_repeat in Config, not in brax's EpisodeWrapper.")
            limit = env.episode_length
        if isinstance(env, _TRAINING_WRAPPERS):
            return stripped(env.env)
        if isinstance(env, envs.Wrapper):
            env = copy.copy(env)
            env.env = stripped(env.env)
        return env

    env = stripped(env)
    kind = type(env.unwrapped)
    name = next((name for name, known in envs._envs.items() if known is kind), kind.__name__)
    arguments = {"backend": env.backend} if _physics(env.unwrapped) else {}
    return BraxEnv(env, f"brax/{name}", arguments, limit)
