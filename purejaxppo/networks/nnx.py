"""Flax NNX modules, behind the two methods of a linen module that the networks call."""

import dataclasses
import inspect
from typing import Any

import jax
from flax import nnx

from purejaxppo.types import Array, PyTree


def is_nnx(module: Any) -> bool:
    """A module, or a class or function that makes one from `rngs`."""
    if isinstance(module, type):
        return issubclass(module, nnx.Module)
    maker = callable(module) and "rngs" in inspect.signature(module).parameters
    return isinstance(module, nnx.Module) or maker


@dataclasses.dataclass(frozen=True, eq=False)
class FromNNX:
    """A module starts every run from its own weights. A maker of one draws them for each seed."""

    given: Any

    def __post_init__(self) -> None:
        like = nnx.eval_shape(lambda: self._module(jax.random.key(0)))
        structure, _, *rest = nnx.split(like, nnx.Param, ...)
        if others := jax.tree.leaves_with_path(nnx.to_pure_dict(rest[0])):
            found = jax.tree_util.keystr(others[0][0])
            raise ValueError(f"A network may hold only params, not {type(like).__name__}{found}.")
        vars(self).update(structure=structure, like=like)

    def init_with_output(self, key: Array, *inputs: PyTree) -> tuple[PyTree, dict[str, PyTree]]:
        variables = {"params": nnx.to_pure_dict(nnx.state(self._module(key), nnx.Param))}
        return self.apply(variables, *inputs), variables

    def apply(
        self, variables: dict[str, PyTree], *inputs: PyTree, method: str = "__call__"
    ) -> PyTree:
        return getattr(nnx.merge(vars(self)["structure"], variables["params"]), method)(*inputs)

    @property
    def sequence(self) -> Any:
        """Missing unless the module has it."""
        return vars(self)["like"].sequence

    @property
    def initialize_carry(self) -> Any:
        """Missing, as in the module, unless that is recurrent. NNX's cells take the shape first."""
        own = vars(self)["like"].initialize_carry
        if "rngs" in inspect.signature(own).parameters:
            return lambda key, input_shape: own(input_shape, rngs=nnx.Rngs(key))
        return own

    def _module(self, key: Array) -> Any:
        made = isinstance(self.given, nnx.Module)
        return nnx.clone(self.given) if made else self.given(rngs=nnx.Rngs(key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FromNNX) and self.given is other.given

    def __hash__(self) -> int:
        return id(self.given)
