"""gymnax's environments, their wrappers, and users' subclasses in the old and the new style."""

import dataclasses
import inspect
from typing import Any, Self

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.envs.adapter import Adapter
from purejaxppo.envs.parameters import dataclass_parameters, static_fields, with_parameters
from purejaxppo.envs.suites.built import NO_LIMIT, Clocked, scalars
from purejaxppo.speed.imports import postponed
from purejaxppo.trees import select
from purejaxppo.types import Array, PyTree, TimeStep

# They take longer than JAX itself.
with postponed("seaborn", "matplotlib", "matplotlib.colors", "matplotlib.pyplot"):
    import gymnax
    from gymnax.environments import spaces
    from gymnax.environments.environment import Environment

_UNREAD = {
    "Acrobot": ("link_length_2",),
    "MinAsterix": ("shot_cool_down",),
    "MinSeaquest": ("enemy_move_interval", "ramp_interval"),
    "MNISTBandit": ("optimal_return",),
    "SimpleBandit": ("optimal_return",),
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GymnaxEnv(Adapter):
    env: Any
    params: Any
    name: str
    arguments: dict[str, Any]

    limit_parameter = "max_steps_in_episode"

    @property
    def binary_obs(self) -> bool:  # type: ignore[override]
        return type(self.env).__module__.startswith("gymnax.environments.minatar")

    @property
    def traced_action_space(self) -> Any:
        return self.env.action_space(self.params)

    @property
    def action_space(self) -> Any:
        with jax.ensure_compile_time_eval():  # some build their bounds with JAX
            space = self.traced_action_space
        if isinstance(space, spaces.Box):
            low, high = (np.full(space.shape, x, np.float32) for x in (space.low, space.high))
            return gymnasium.spaces.Box(low, high)
        return gymnasium.spaces.Discrete(space.n) if isinstance(space, spaces.Discrete) else space

    @property
    def observation_space(self) -> Any:
        try:
            return self.env.observation_space(self.params)
        except NotImplementedError:  # gymnax lets a subclass leave it out
            return None

    @property
    def parameters(self) -> dict[str, Any]:
        return {k: v for k, v in dataclass_parameters(self.params).items() if k not in self.inert}

    @property
    def inert(self) -> dict[str, str]:
        return dict.fromkeys(_UNREAD.get(self._own_name, ()), "gymnax never acts on it")

    @property
    def _own_name(self) -> str:
        """Of one of gymnax's own classes. A subclass or a wrapper may read any parameter."""
        kind = type(self.env)
        return kind.__name__ if kind.__module__.startswith("gymnax.environments") else ""

    @property
    def structural(self) -> set[str]:
        return static_fields(self.params) | _arguments(self.env) - set(self.parameters)

    def replace(self, **parameters: Any) -> Self:
        params = dataclasses.replace(self.params, **parameters)
        if self._own_name == "CartPole":
            params = _with_derived_masses(self.params, params)
        return dataclasses.replace(self, params=params)

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        obs, state = self.env.reset_env(key, self.params)
        return state if hasattr(state, "time") else Clocked(state, jnp.int32(0)), TimeStep(obs)

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        before = state.inner if isinstance(state, Clocked) else state
        obs, after, reward, done, info = self.env.step_env(key, before, action, self.params)
        state = Clocked(after, state.time + 1) if isinstance(state, Clocked) else after

        terminated = jnp.asarray(done, bool)
        if _overrides(self.env, "is_truncated"):
            truncated = self.env.is_truncated(after, self.params)
        else:
            limit = self.parameters.get(self.limit_parameter, NO_LIMIT)
            # The old style inherits a 1 that it never meant.
            if _overrides(self.env, "is_terminal"):
                limit = jnp.where(limit == 1, NO_LIMIT, limit)
            truncated = state.time >= limit
        if not type(self.env).__module__.startswith("gymnax."):
            terminated &= jnp.logical_not(truncated) | self._ends_without_limit(key, before, action)
        ending = {"terminated": terminated, "truncated": truncated}
        return state, TimeStep(obs, reward=reward, **ending, info=scalars(info))

    def _ends_without_limit(self, key: Array, state: PyTree, action: Array) -> Array:
        """Code written for gymnax 0.0.x folds the limit into `done`. Ask again with it lifted."""
        params = self.params
        if self.limit_parameter in self.parameters:
            params = dataclasses.replace(params, **{self.limit_parameter: NO_LIMIT})
        # Only the old style overrides `is_terminal`, and it may spell its limit as a constant.
        if _overrides(self.env, "is_terminal") and hasattr(state, "time"):
            state = state.replace(time=jnp.zeros_like(state.time))
        return jnp.asarray(self.env.step_env(key, state, action, params)[3], bool)


class WrappedGymnaxEnv(GymnaxEnv):
    """For a wrapper or subclass with its own `step` or `reset`, which `step_env` would pass by."""

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        obs, state = self.env.reset(key, self.params)
        return state, TimeStep(obs)

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        obs, state, reward, *_, info = self.env.step(key, state, action, self.params)
        info = dict(info)
        if "final_observation" not in info:
            raise ValueError(
                f"{type(self.env).__name__}.step must pass on gymnax's info['final_observation']. "
                "Or leave `step` alone, and override `step_env`."
            )
        terminated, truncated = (jnp.asarray(info.pop(k), bool) for k in _FLAGS)
        obs = select(terminated | truncated, info.pop("final_observation"), obs)
        if not type(self.env.step_env.__self__).__module__.startswith("gymnax."):
            terminated &= ~truncated  # a user's `done` may hold the limit, and we cannot lift it
        ending = {"terminated": terminated, "truncated": truncated}
        return state, TimeStep(obs, reward=reward, **ending, info=scalars(info))


_FLAGS = ("terminated", "truncated")


def _with_derived_masses(old: Any, new: Any) -> Any:
    """CartPole's dynamics read a sum and a product of its parts. They follow, unless given too."""
    added = (new.masscart - old.masscart) + (new.masspole - old.masspole)
    gained = (new.masspole - old.masspole) * new.length + old.masspole * (new.length - old.length)
    return new.replace(
        total_mass=new.total_mass + (new.total_mass == old.total_mass) * added,
        polemass_length=new.polemass_length + (new.polemass_length == old.polemass_length) * gained,
    )


def _overrides(env: Any, method: str) -> bool:
    return getattr(type(env), method) is not getattr(Environment, method)


def _arguments(env: Any) -> set[str]:
    own = inspect.signature(type(env)).parameters.values() if isinstance(env, Environment) else ()
    return {argument.name for argument in own if argument.kind is argument.POSITIONAL_OR_KEYWORD}


def names() -> list[str]:
    return list(gymnax.registered_envs)


def make(name: str, parameters: dict[str, Any]) -> GymnaxEnv:
    env, params = gymnax.make(name)
    arguments = {k: v for k, v in parameters.items() if k in _arguments(env)}
    if arguments:
        env, params = gymnax.make(name, **arguments)
    adapter = dataclasses.replace(adapt(env, params), name=f"gymnax/{name}", arguments=arguments)
    return with_parameters(adapter, {k: v for k, v in parameters.items() if k not in arguments})


def adapt(env: Any, params: Any = None) -> GymnaxEnv:
    plain = isinstance(env, Environment) and not any(_overrides(env, m) for m in ("step", "reset"))
    kind = GymnaxEnv if plain else WrappedGymnaxEnv
    name = f"gymnax/{getattr(env, 'name', type(env).__name__)}"
    return kind(env, env.default_params if params is None else params, name, {})
