"""EnvPool's tasks, which step in threads of C++."""

import functools
from collections.abc import Callable
from typing import Any

import envpool
from gymnasium.vector import VectorEnv, VectorWrapper

from purejaxppo.config.validators import unknown_name
from purejaxppo.envs.host.source import Source, VectorSource

_OURS = ("num_envs", "batch_size", "seed", "env_seed")  # of its arguments


class Pool(VectorSource):
    is_own = False

    def defaults(self) -> dict[str, Any]:
        given = envpool.make_spec(self.name).config._asdict()
        if given["max_num_players"] > 1:
            raise ValueError(f"{self.env} has several players, which EnvPool's names cannot have.")
        known = {name: x for name, x in given.items() if name not in _OURS}
        for name in self.env_params.keys() - known.keys():
            raise unknown_name("environment parameter", name, known)
        return known

    def vector(self, count: int, drawn: bool) -> VectorEnv:
        arguments = {**self.env_params, **({"render_mode": "rgb_array"} if drawn else {})}
        make = functools.partial(envpool.make_gymnasium, self.name, num_envs=count, **arguments)
        return _Seeded(make)


class _Seeded(VectorWrapper):
    """A pool takes its seed only when it is made, so a reset makes a new one."""

    def __init__(self, make: Callable[..., VectorEnv]) -> None:
        super().__init__(make())
        self._make = make

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple:
        self.env.close()
        self.env = self._make(seed=seed)
        return self.env.reset()


def names() -> list[str]:
    return envpool.list_all_envs()


def kind(name: str) -> type[Source]:
    if name not in names():
        raise unknown_name("environment", name, names())
    return Pool
