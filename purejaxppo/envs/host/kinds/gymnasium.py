"""The names in Gymnasium's registry, with ALE's games."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv

from purejaxppo.config.extras import require
from purejaxppo.config.validators import unknown_name
from purejaxppo.envs.host import explained
from purejaxppo.envs.host.scores import Atari
from purejaxppo.envs.host.source import Source, VectorSource, defaults_of


class Named(Source):
    limit_argument = "max_episode_steps"

    @property
    def is_own(self) -> bool:  # type: ignore[override]
        return not str(gymnasium.registry[self.name].entry_point).startswith(
            ("gymnasium.envs.", "ale_py.")
        )

    def defaults(self) -> dict[str, Any]:
        spec = gymnasium.registry[self.name]
        own, given = _defaults(spec.entry_point), spec.kwargs.items()
        return own | {
            k: float(x) if (type(x), type(own.get(k))) == (int, float) else x for k, x in given
        }

    def maker(self, drawn: bool) -> Callable[..., gymnasium.Env]:
        drawing: dict[str, Any] = {"render_mode": "rgb_array"} if drawn else {}
        return functools.partial(gymnasium.make, gymnasium.registry[self.name], **drawing)


class Game(VectorSource):
    is_own = False
    atari = property(lambda self: self.env_params)

    def defaults(self) -> dict[str, Any]:
        return _defaults(gymnasium.registry[self.name].vector_entry_point)

    def vector(self, count: int, drawn: bool) -> VectorEnv:
        return Atari.vector(gymnasium.registry[self.name], count, self.env_params)


def names() -> list[str]:
    with contextlib.suppress(ValueError):
        require("ale_py", extra="atari")  # which registers its games
    return list(gymnasium.registry)


def kind(name: str) -> type[Source]:
    if ":" in name:
        raise ValueError(
            f"The environment 'gymnasium/{name}' names a module, and a file's word is never enough "
            f"to import that. Type --env gymnasium/{name} on the command line, or import the "
            f"module yourself and give gymnasium/{name.partition(':')[2]}."
        )
    if is_atari := name.startswith("ALE/"):
        require("ale_py", extra="atari")
    if name not in gymnasium.registry:
        hint = f"If a package registers it, import that, or type gymnasium/package:{name}."
        raise ValueError(f"{unknown_name('environment', name, gymnasium.registry)} {hint}")
    return Game if is_atari else Named


def _defaults(maker: Any) -> dict[str, Any]:
    with explained():
        return defaults_of(load_env_creator(maker) if isinstance(maker, str) else maker)
