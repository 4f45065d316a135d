"""Craftax and Craftax-Classic."""

import dataclasses
from typing import Any, Self

import gymnasium
from craftax.craftax_env import make_craftax_env_from_name

from purejaxppo.envs.adapter import Adapter
from purejaxppo.envs.parameters import dataclass_parameters, static_fields, with_parameters
from purejaxppo.envs.suites.built import NO_LIMIT, scalars
from purejaxppo.types import Array, PyTree, TimeStep


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CraftaxEnv(Adapter):
    env: Any
    params: Any
    name: str
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)

    limit_parameter = "max_timesteps"

    @property
    def action_space(self) -> Any:
        return gymnasium.spaces.Discrete(self.env.num_actions)

    @property
    def parameters(self) -> dict[str, Any]:
        return dataclass_parameters(self.params)

    @property
    def structural(self) -> set[str]:
        return static_fields(self.params)

    def replace(self, **parameters: Any) -> Self:
        return dataclasses.replace(self, params=self.params.replace(**parameters))

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        obs, state = self.env.reset_env(key, self.params)
        return state, TimeStep(obs)

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        obs, state, reward, done, info = self.env.step_env(key, state, action, self.params)
        over = self.env.is_terminal(state, self.params.replace(max_timesteps=NO_LIMIT))
        ending = {"terminated": over, "truncated": done & ~over}  # `done` holds the limit too
        return state, TimeStep(obs, reward=reward, **ending, info=scalars(info))


def names() -> list[str]:
    return [f"Craftax-{a}{b}-v1" for a in ("", "Classic-") for b in ("Symbolic", "Pixels")]


def make(name: str, parameters: dict[str, Any]) -> CraftaxEnv:
    env = make_craftax_env_from_name(name, auto_reset=False)
    return with_parameters(CraftaxEnv(env, env.default_params, f"craftax/{name}"), parameters)


def adapt(env: Any) -> CraftaxEnv:
    return CraftaxEnv(env, env.default_params, type(env).__name__)
