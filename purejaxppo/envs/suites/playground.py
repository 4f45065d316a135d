"""MuJoCo Playground's environments, raw: its training wrapper drops the last observation."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax

from purejaxppo.config.validators import one_of
from purejaxppo.envs.mujoco import constants, fields, warp
from purejaxppo.envs.mujoco.data import failed_where
from purejaxppo.envs.parameters import changed, with_parameters
from purejaxppo.envs.suites.physics import PhysicsEnv, further_fields
from purejaxppo.trees import is_traced
from purejaxppo.types import Array, PyTree

with contextlib.redirect_stdout(None):  # MJX prints which of its optional parts it lacks
    from mujoco_playground import registry

_IMPLS = one_of("jax", "warp")


class PlaygroundEnv(PhysicsEnv):
    privileged_obs = ("privileged_state",)

    @property
    def mjx_model(self) -> Any:
        return self.env.mjx_model

    @property
    def parameters(self) -> dict[str, Any]:
        inert = self.inert
        physics = {x: fields.read(self.mjx_model, x) for x in fields.SHORT_NAMES if x not in inert}
        return {"episode_length": self.episode_length} | physics

    @property
    def model_fields(self) -> dict[str, Any]:
        return further_fields(self.mjx_model, self.env.mj_model) if self._holders else {}

    @property
    def control_facts(self) -> dict[str, Any]:
        substeps = self.env.n_substeps
        return {"dt": substeps * self.mjx_model.opt.timestep, "substeps": substeps}

    @property
    def action_repeat(self) -> int:  # type: ignore[override]
        return self.env._config.get("action_repeat", 1)

    @property
    def structural(self) -> set[str]:
        return _settings(self.env._config)

    @property
    def inert(self) -> dict[str, str]:
        if not self._holders:
            why = "the environment holds its `mjx_model` in no attribute that could be replaced"
            return dict.fromkeys(fields.SHORT_NAMES, why)
        return constants.fixed(self.mjx_model, self.env.mj_model)

    @property
    def _holders(self) -> list[str]:
        """The attributes that hold its model, whatever they are called."""
        model = self.mjx_model
        return [name for name, value in vars(self.env).items() if value is model]

    def replace(self, **parameters: Any) -> Self:
        limit = parameters.pop("episode_length", self.episode_length)
        config = copy.deepcopy(self.env._config)  # some tasks count or show their own time
        with config.unlocked(), config.ignore_type():
            config.episode_length = limit
        constants.refuse_switched_off(self.env.mj_model, parameters)
        model = constants.changed_model(self.mjx_model, self.env.mj_model, parameters)
        return dataclasses.replace(
            self, env=self._with(model, _config=config), episode_length=limit
        )

    def _with(self, model: Any, **attributes: Any) -> Any:
        return changed(self.env, **attributes, **dict.fromkeys(self._holders, model))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class WarpEnv(PlaygroundEnv):
    """Its state holds only what is one world's own, and its traced parameters wait for a step."""

    like: PyTree = None  # the shapes of the suite's own state
    traced: dict[str, Any] = dataclasses.field(default_factory=dict)

    def replace(self, **parameters: Any) -> Self:
        if not is_traced(parameters):
            return super().replace(**parameters)
        limit = parameters.get("episode_length", self.episode_length)
        return dataclasses.replace(self, traced=self.traced | parameters, episode_length=limit)

    def own_reset(self, key: Array) -> PyTree:
        return self._in_worlds(lambda env, key: env.reset(key), key)

    def own_step(self, state: PyTree, action: Array) -> PyTree:
        return self._in_worlds(
            lambda env, x, a: env.step(warp.shared(x, self.like), a), state, action
        )

    def _in_worlds(self, method: Callable, *args: PyTree) -> PyTree:
        def one(worlds: int, traced: dict[str, Any], *args: PyTree) -> PyTree:
            state = method(PlaygroundEnv.replace(self, **traced).env, *args)
            obs = failed_where(warp.has_overflowed(state.data), state.obs)
            return warp.unshared(state.replace(obs=obs))

        return warp.in_one_batch(one)(self.traced, *args)


def _settings(config: Any, prefix: str = "") -> set[str]:
    """Those that its constructor takes, with dotted names for nested ones."""
    each = (
        _settings(value, f"{prefix}{name}.") if hasattr(value, "items") else {prefix + name}
        for name, value in config.items()
    )
    return set().union(*each) - {"episode_length"}


def names() -> list[str]:
    return list(registry.ALL_ENVS)


def make(name: str, parameters: dict[str, Any]) -> PlaygroundEnv:
    config = registry.get_default_config(name)
    arguments = {k: v for k, v in parameters.items() if k in _settings(config)}
    if _IMPLS.apply("impl", arguments.get("impl", "jax")) == "warp":
        warp.hush()
    try:
        env = registry.load(name, config, {"impl": "jax", **arguments})
    except TypeError as error:
        raise ValueError(f"{name} cannot take the parameters {arguments}: {error}") from error
    except AttributeError as error:  # its Reacher compares versions as text, so 3.10 < 3.3
        raise ValueError(f"Playground cannot build {name} with this MuJoCo: {error}") from error
    made = dataclasses.replace(adapt(env), name=f"playground/{name}", arguments=arguments)
    return with_parameters(made, {k: v for k, v in parameters.items() if k not in arguments})


def adapt(env: Any) -> PlaygroundEnv:
    if env.unwrapped is not env:
        raise ValueError("Give Playground's environment without wrappers: pass env.unwrapped.")
    limit = env._config.get("episode_length", 1000)
    made = PlaygroundEnv(env, type(env).__name__, {}, limit)
    if _IMPLS.apply("impl", env.mjx_model.impl.value) == "jax":
        return made
    warp.hush()
    like = jax.eval_shape(env.reset, jax.random.PRNGKey(0))
    return WarpEnv(made._with(warp.quiet(env.mjx_model)), made.name, {}, limit, like)
