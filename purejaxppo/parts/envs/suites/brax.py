"""brax's environments, raw: its training wrappers replay one first state and drop the last."""

import copy
import dataclasses
import functools
import inspect
import warnings
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.parts.envs.adapter import Adapter
from purejaxppo.parts.envs.parameters import with_parameters
from purejaxppo.parts.envs.suites.built import scalars
from purejaxppo.parts.envs.suites.imports import quietly
from purejaxppo.types import Array, PyTree, TimeStep

with quietly():
    from brax import envs, fluid
    from brax.envs.wrappers import training

_TRAINING_WRAPPERS = (
    training.AutoResetWrapper,
    training.EpisodeWrapper,
    training.EvalWrapper,
    training.VmapWrapper,
    training.DomainRandomizationVmapWrapper,
)
# Each parameter's place in the system: for brax's own backends, and for MJX.
_PHYSICS = {
    "gravity": ("gravity", "opt.gravity"),
    "mass": ("link.inertia.mass", "body_mass"),
    "friction": ("geom_friction", "geom_friction"),
    "gear": ("actuator.gear", "actuator_gear"),
    "damping": ("dof.damping", "dof_damping"),
}


def _clip(*arrays: Any, **bounds: Any) -> Array:
    return jnp.clip(*arrays, **{name.removeprefix("a_"): x for name, x in bounds.items()})


# brax's fluid forces, and so swimmer, call `clip` with `a_min`, which JAX no longer takes.
fluid.jp = SimpleNamespace(**vars(jnp) | {"clip": _clip})


class BraxState(NamedTuple):
    inner: PyTree
    time: Array


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BraxEnv(Adapter):
    env: Any
    name: str
    arguments: dict[str, Any]
    episode_length: Any = 1000

    limit_parameter = "episode_length"

    @property
    def action_space(self) -> Any:
        return gymnasium.spaces.Box(-1.0, 1.0, (self.env.action_size,), np.float32)

    @property
    def parameters(self) -> dict[str, Any]:
        raw = self.env.unwrapped
        physics = {
            name: functools.reduce(getattr, path.split("."), raw.sys)
            for name, path in _physics(raw).items()
            if name not in self.inert
        }
        # brax keeps a constructor's argument, such as a reward's weight, as `_argument`.
        kept = {name: getattr(raw, f"_{name}", None) for name in _arguments(type(raw))}
        weights = {k: v for k, v in kept.items() if isinstance(v, float | jax.Array)}
        return {"episode_length": self.episode_length, **physics, **weights}

    @property
    def structural(self) -> set[str]:
        return _arguments(type(self.env.unwrapped)) - set(self.parameters)

    @property
    def inert(self) -> dict[str, str]:
        raw = self.env.unwrapped
        if not _physics(raw) or raw.backend not in ("spring", "positional"):
            return {}
        reasons = {"damping": f"the {raw.backend} backend ignores the joints' damping"}
        if np.asarray(raw.sys.spring_mass_scale) == 1:
            reasons["mass"] = f"the {raw.backend} backend gives each link of this model mass 1"
        return reasons

    def replace(self, **parameters: Any) -> Self:
        limit = parameters.pop("episode_length", self.episode_length)
        return dataclasses.replace(self, env=_changed(self.env, parameters), episode_length=limit)

    def reset(self, key: Array) -> tuple[BraxState, TimeStep]:
        # Users' environments keep the key in `info`, and expect brax's own, untyped kind.
        state = self.env.reset(jax.random.key_data(key))
        return BraxState(state, jnp.int32(0)), TimeStep(state.obs)

    def step(self, key: Array, state: BraxState, action: Array) -> tuple[BraxState, TimeStep]:
        # brax writes into the dicts of the state that it is given, so it gets copies.
        inner = self.env.step(jax.tree.map(lambda x: x, state.inner), action)
        time = state.time + 1
        terminated, truncated = jnp.asarray(inner.done, bool), time >= self.episode_length
        if not type(self.env.unwrapped).__module__.startswith("brax."):
            terminated &= ~truncated  # a user's `done` may hold the limit, and we cannot lift it
        return BraxState(inner, time), TimeStep(
            inner.obs,
            reward=inner.reward,
            terminated=terminated,
            truncated=truncated,
            info=scalars(inner.metrics),
        )


def _physics(raw: Any) -> dict[str, str]:
    if not isinstance(raw, envs.PipelineEnv) or not hasattr(raw, "sys"):  # `fast` has none
        return {}
    return {name: paths[raw.backend == "mjx"] for name, paths in _PHYSICS.items()}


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
    paths = _physics(env)
    for name, value in parameters.items():
        if name in paths:
            env.sys = env.sys.tree_replace({paths[name]: value})
        else:
            setattr(env, f"_{name}", value)
    return env


def names() -> list[str]:
    return list(envs._envs)


def make(name: str, parameters: dict[str, Any]) -> BraxEnv:
    arguments = {k: v for k, v in parameters.items() if k in _arguments(envs._envs[name])}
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
