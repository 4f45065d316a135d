"""Navix's grid worlds."""

import functools
from typing import Any

import gymnasium
import jax
import navix

from purejaxppo.config.validators import one_of
from purejaxppo.envs.suites.built import Built
from purejaxppo.types import Array, PyTree, TimeStep

_KINDS = ("symbolic", "categorical", "rgb")
_OBSERVATIONS = one_of(*_KINDS, *(f"{kind}_first_person" for kind in _KINDS))


class NavixEnv(Built):
    limit_parameter = "max_steps"

    @property
    def action_space(self) -> Any:
        return gymnasium.spaces.Discrete(len(self.env.action_set))

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        first = self.env.reset(jax.random.key_data(key))
        return first, TimeStep(first.observation)

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        # `step` itself is a reset once an episode is over, and so always under vmap.
        now = self.env._step(state, action)
        ending = {"terminated": now.is_termination(), "truncated": now.is_truncation()}
        return now, TimeStep(now.observation, reward=now.reward, **ending)


def names() -> list[str]:
    return list(navix.registry())


def make(name: str, parameters: dict[str, Any]) -> NavixEnv:
    return NavixEnv.named(f"navix/{name}", functools.partial(_build, name), parameters)


def _build(name: str, **arguments: Any) -> Any:
    if isinstance(chosen := arguments.get("observation_fn"), str):
        chosen = _OBSERVATIONS.apply("observation_fn", chosen)
        arguments["observation_fn"] = getattr(navix.observations, chosen)
    return navix.make(name, **arguments)


def adapt(env: Any) -> NavixEnv:
    return NavixEnv(env, type(env).__name__, {})
