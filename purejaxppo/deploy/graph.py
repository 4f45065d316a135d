"""An ONNX graph under construction, whose only unknown dimension is the batch's size."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper

from purejaxppo.version import VERSION

# Those of ONNX 1.12, from 2022, so that old runtimes read the file.
OPSET, IR_VERSION = 17, 8


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A value that depends on the inputs. All others are NumPy arrays."""

    name: str
    shape: tuple[Any, ...]
    dtype: np.dtype


Value: TypeAlias = Tensor | np.ndarray


def unsupported(what: str) -> ValueError:
    return ValueError(
        f"This policy uses {what}, which the ONNX export does not support. "
        "Export it as StableHLO: give a file name that does not end in .onnx."
    )


def is_static(shape: Sequence[Any]) -> bool:
    return not any(map(jax.export.is_symbolic_dim, shape))


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._inputs = inputs
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple, onnx.TensorProto] = {}

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, and returns its output's name. An input is a `Value`, a name or integers."""
        names, output = [self._name(x) for x in inputs], f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def cast(self, x: Any, dtype: Any) -> str:
        return self.op("Cast", x, to=element_type(dtype))

    def reshape(self, x: Any, shape: Sequence[Any]) -> str:
        if 0 in shape:  # -1 would be ambiguous
            return self.op("Reshape", x, self.sizes(shape), allowzero=1)
        return self.op("Reshape", x, [n if is_static([n]) else -1 for n in shape])

    def sizes(self, shape: Sequence[Any]) -> Any:
        """`shape` as an input for a node."""
        if is_static(shape):
            return shape
        # Under vmap the batch keeps an axis of its own, so no other expression can occur.
        assert all(is_static([n]) or n == self._inputs[0].shape[0] for n in shape), shape
        return self.op("Concat", *([n] if is_static([n]) else self._batch for n in shape), axis=0)

    def model(self, outputs: Mapping[str, Value]) -> onnx.ModelProto:
        ends = [helper.make_node("Identity", [self._name(x)], [n]) for n, x in outputs.items()]
        graph = helper.make_graph(
            [*self._nodes, *ends],
            "policy",
            [_declared(x.name, x) for x in self._inputs],
            [_declared(name, x) for name, x in outputs.items()],
            list(self._constants.values()),
        )
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="purejaxppo",
            producer_version=VERSION,
        )

    @functools.cached_property
    def _batch(self) -> str:
        return self.op("Gather", self.op("Shape", self._inputs[0]), [0])

    def _name(self, x: Any) -> str:
        if isinstance(x, str | Tensor):
            return x if isinstance(x, str) else x.name
        array = x if isinstance(x, np.ndarray) else np.array(x, np.int64)
        content = (array.dtype, array.shape, array.tobytes())  # an unrolled loop repeats weights
        if content not in self._constants:
            name = f"constant_{len(self._constants)}"
            self._constants[content] = numpy_helper.from_array(array, name)
        return self._constants[content].name


def _declared(name: str, x: Value) -> onnx.ValueInfoProto:
    shape = [int(n) if is_static([n]) else str(n) for n in x.shape]
    return helper.make_tensor_value_info(name, element_type(x.dtype), shape)
