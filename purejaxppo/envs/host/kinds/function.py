"""A function or a class of the user's, which makes one environment at each call."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium

from purejaxppo.envs.host.kinds.pettingzoo import Together
from purejaxppo.envs.host.source import Source, defaults_of


class Function(Source):
    def defaults(self) -> dict[str, Any]:
        return defaults_of(self.env)

    def maker(self, drawn: bool) -> Callable[..., gymnasium.Env]:
        return functools.partial(_made, self.env)


def is_simulator(kind: type) -> bool:
    """Whether its instances are Gymnasium's or PettingZoo's."""
    bases = {base.__module__ for base in kind.__mro__}
    return issubclass(kind, gymnasium.Env) or "pettingzoo.utils.env" in bases


def _made(function: Callable, /, **arguments: Any) -> gymnasium.Env:
    if not is_simulator(kind := type(env := function(**arguments))):
        raise TypeError(
            f"a function must return a gymnasium.Env or a ParallelEnv, not {kind.__name__}."
        )
    return env if isinstance(env, gymnasium.Env) else Together(env)
