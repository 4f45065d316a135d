"""What the adapters share whose suites take their parameters only when they build."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import jax.numpy as jnp

from purejaxppo.config.files import as_data
from purejaxppo.envs.adapter import Adapter
from purejaxppo.envs.parameters import changed
from purejaxppo.types import Array, PyTree

NO_LIMIT = 2**30


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Built(Adapter):
    env: Any
    name: str
    arguments: dict[str, Any]

    @classmethod
    def named(cls, name: str, build: Callable[..., Any], arguments: Mapping[str, Any]) -> Self:
        try:
            env = build(**arguments)
        except TypeError as error:
            raise ValueError(f"{name} cannot take the parameters {arguments}: {error}") from error
        try:
            return cls(env, name, as_data(arguments))
        except ValueError:  # no file could hold them, so the name must not promise to build it
            return cls(env, type(env).__name__, {})

    @property
    def parameters(self) -> dict[str, Any]:
        limit = getattr(self.env, self.limit_parameter, None)
        return {} if limit is None else {self.limit_parameter: limit}

    @property
    def structural(self) -> set[str]:
        return {*self.parameters, *self.arguments}

    def replace(self, **parameters: Any) -> Self:
        return dataclasses.replace(self, env=self.limited(parameters[self.limit_parameter]))

    def limited(self, limit: int) -> Any:
        """The suite's object with another time limit."""
        return changed(self.env, **{self.limit_parameter: limit})

    @functools.cached_property
    def unlimited(self) -> Any:
        """For suites that fold the limit into `done`: what also ends here, truly ends.

        XLA merges most of such a second step with the first.
        """
        return self.limited(NO_LIMIT) if self.parameters else self.env


def scalars(info: Mapping[str, Any]) -> dict[str, Any]:
    """What can be averaged into the metrics. "discount" only repeats `terminated`."""
    return {k: v for k, v in info.items() if k != "discount" and jnp.isscalar(v)}


class Clocked(NamedTuple):
    """A state that has no `time`, with one."""

    inner: PyTree
    time: Array
