"""The kinds of simulators, and which of them a name or an object stands for.

A module in `SUITES` has `names()`, and `kind(name)`, which gives the subclass of `Source`.
"""

from typing import Any

from gymnasium.vector import VectorEnv

from purejaxppo.config.extras import require
from purejaxppo.envs.host.kinds.function import Function, is_simulator
from purejaxppo.envs.host.kinds.ready import Ready
from purejaxppo.envs.host.source import Source

SUITES = (
    "gymnasium",
    "envpool",
    "pettingzoo",
)  # each is its names' prefix, its module here, and its extra


def is_host(env: Any) -> bool:
    """Whether `env` is such a name, a function that makes one, or a vector environment."""
    if isinstance(env, str):
        return "/" in env and env.partition("/")[0] in SUITES
    if isinstance(env, type):
        return is_simulator(env)
    return isinstance(env, VectorEnv) or (callable(env) and not hasattr(env, "step"))


def suite(prefix: str) -> Any:
    return require(f"{__package__}.{prefix}", extra=prefix)


def kind_of(env: Any) -> type[Source]:
    """It refuses a name that its suite does not have."""
    if isinstance(env, str):
        prefix, _, bare = env.partition("/")
        return suite(prefix).kind(bare)
    return Ready if isinstance(env, VectorEnv) else Function
