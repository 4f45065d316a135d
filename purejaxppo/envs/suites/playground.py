"""MuJoCo Playground's environments, raw: its training wrapper drops the last observation."""

import contextlib
import copy
import dataclasses
from typing import Any, Self

from purejaxppo.envs.parameters import changed, with_parameters
from purejaxppo.envs.suites.physics import (
    MJX_FIELDS,
    PhysicsEnv,
    changed_model,
    read,
    without_contacts,
)

with contextlib.redirect_stdout(None):  # MJX prints which of its optional parts it lacks
    from mujoco_playground import registry


class PlaygroundEnv(PhysicsEnv):
    privileged_obs = ("privileged_state",)

    @property
    def parameters(self) -> dict[str, Any]:
        inert = self.inert
        physics = {k: read(self.env.mjx_model, x) for k, x in MJX_FIELDS.items() if k not in inert}
        return {"episode_length": self.episode_length} | physics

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
            return dict.fromkeys(MJX_FIELDS, why)
        return without_contacts(self.env.mj_model)

    @property
    def _holders(self) -> list[str]:
        """The attributes that hold its model, whatever they are called."""
        model = self.env.mjx_model
        return [name for name, value in vars(self.env).items() if value is model]

    def replace(self, **parameters: Any) -> Self:
        limit = parameters.pop("episode_length", self.episode_length)
        config = copy.deepcopy(self.env._config)  # some tasks count or show their own time
        with config.unlocked(), config.ignore_type():
            config.episode_length = limit
        model = changed_model(self.env.mjx_model, self.env.mj_model, parameters)
        env = changed(self.env, _config=config, **dict.fromkeys(self._holders, model))
        return dataclasses.replace(self, env=env, episode_length=limit)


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
    _check_impl(arguments.get("impl", "jax"))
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
    _check_impl(env.mjx_model.impl.value)
    return PlaygroundEnv(env, type(env).__name__, {}, env._config.get("episode_length", 1000))


def _check_impl(impl: str) -> None:
    if impl != "jax":
        raise ValueError(
            f"impl={impl!r} is not allowed: it must be 'jax'. Under Warp the instances share part "
            "of their state, and so cannot each be reset."
        )
