"""`Wrapper`: an environment around another."""

import dataclasses
from collections.abc import Callable
from typing import Any

from flax import struct

from purejaxppo.config.built_ins import check_fields
from purejaxppo.envs.adapter import Layer
from purejaxppo.envs.registry import as_env
from purejaxppo.types import Array, PyTree, TimeStep


@dataclasses.dataclass(frozen=True, eq=False)
class Wrapper(Layer):
    """It passes on all that a subclass does not change, parameters and their randomisation too.

    Make the subclass a `flax.struct.dataclass` to give it fields. A numeric one is then an
    environment parameter too, named as "noise.scale" is for `Noise.scale`.

    Attributes:
        env: the inner environment. It may be given as a name, or as a suite's own object.
        stateful: set it to True in a subclass whose state is a pair (inner state, its own).
    """

    env: Any

    stateful = False
    binary_obs = False  # whatever the inner ones are

    def __post_init__(self) -> None:
        object.__setattr__(self, "env", as_env(self.env, {}))

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        """The inner environment's."""
        return self.env.reset(key)

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        """The inner environment's."""
        return self.env.step(key, state, action)

    @property
    def carry_over(self) -> Callable[[PyTree, PyTree], PyTree]:
        """The inner environment's, if it has one. A wrapper's own state starts afresh."""
        inner = self.env.carry_over
        return (
            (lambda last, fresh: (inner(last[0], fresh[0]), fresh[1])) if self.stateful else inner
        )

    @property
    def traced_action_space(self) -> Any:
        """A suite's bounds may follow its parameters, unless the wrapper has a space of its own."""
        own = "action_space" in vars(self) or hasattr(type(self), "action_space")
        return self.action_space if own else self.env.traced_action_space

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)


class BuiltIn(Wrapper):
    """One that a config can name, and whose arguments are checked as a config's are."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fields(self)


def static(default: Any) -> Any:
    """A keyword that shapes the program."""
    return struct.field(pytree_node=False, default=default, kw_only=True)


def layers(env: Any) -> list[Any]:
    """From the outermost wrapper to the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, Wrapper) else [env]
