"""JAX primitives as ONNX operators.

A rule takes the graph, the result's shape and type, and the primitive's operands and parameters.
It returns the name of the result.
"""

import string
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import lax

from purejaxppo.deploy.graph import Graph, Value, is_static, unsupported

_END = np.iinfo(np.int64).max


def _plain(kind: str, g: Graph, out: Any, *args: Value, **_: Any) -> str:
    return g.op(kind, *args)


def _logical(kind: str, g: Graph, out: Any, *args: Value, **_: Any) -> str:
    if out.dtype != bool:
        raise unsupported(f"the JAX primitive {kind.lower()!r} on integers")
    return g.op(kind, *args)


def _ordering(kind: str, g: Graph, out: Any, x: Value, y: Value, **_: Any) -> str:
    """ONNX does not order booleans."""
    if x.dtype != bool:
        return g.op(kind, x, y)
    return g.cast(g.op(kind, g.cast(x, np.int32), g.cast(y, np.int32)), bool)


def _reduction(kind: str, g: Graph, out: Any, x: Value, *, axes: Any, **_: Any) -> str:
    if not axes:  # to ONNX, none means all
        return g.op("Identity", x)
    if kind == "ReduceSum":
        return g.op(kind, x, axes, keepdims=0)
    if x.dtype == bool:
        return g.cast(g.op(kind, g.cast(x, np.int32), axes=axes, keepdims=0), bool)
    return g.op(kind, x, axes=axes, keepdims=0)


def _position(kind: str, g: Graph, out: Any, x: Value, *, axes: Any, **_: Any) -> str:
    numbers = g.cast(x, np.int32) if x.dtype == bool else x
    return g.cast(g.op(kind, numbers, axis=axes[0], keepdims=0), out.dtype)


def _select(g: Graph, out: Any, which: Value, *cases: Value) -> str:
    if out.dtype == bool:  # onnxruntime has no Where for them
        numbers = [g.cast(case, np.int32) for case in cases]
        return g.cast(_chosen(g, which, numbers), bool)
    return _chosen(g, which, cases)


def _chosen(g: Graph, which: Value, cases: Any) -> str:
    if which.dtype == bool:
        return g.op("Where", which, cases[1], cases[0])
    result = g.op("Identity", cases[0])
    for i, case in enumerate(cases[1:], 1):
        result = g.op("Where", g.op("Equal", which, np.array(i, which.dtype)), case, result)
    return result


def _round(g: Graph, out: Any, x: Value, *, rounding_method: Any) -> str:
    if rounding_method != lax.RoundingMethod.TO_NEAREST_EVEN:
        raise unsupported("the JAX primitive 'round' with ties away from zero")
    return g.op("Round", x)


def _reshape(g: Graph, out: Any, x: Value, *, dimensions: Any, **_: Any) -> str:
    ordered = x if dimensions is None else g.op("Transpose", x, perm=dimensions)
    return g.reshape(ordered, out.shape)


def _broadcast(g: Graph, out: Any, x: Value, *, broadcast_dimensions: Any, **_: Any) -> str:
    kept = dict(zip(broadcast_dimensions, x.shape, strict=True))
    shape = tuple(kept.get(axis, 1) for axis in range(out.ndim))
    aligned = g.reshape(x, shape)
    if shape == out.shape:
        return aligned
    repeats = [1 if old == new else new for old, new in zip(shape, out.shape, strict=True)]
    return g.op("Expand", aligned, g.sizes(repeats))


def _iota(g: Graph, out: Any, *, dimension: int, **_: Any) -> str:
    size = out.shape[dimension]
    steps = g.cast(g.op("Range", 0, g.op("Squeeze", g.sizes([size])), 1), out.dtype)
    aligned = g.reshape(steps, [size if axis == dimension else 1 for axis in range(out.ndim)])
    return g.op("Expand", aligned, g.sizes(out.shape))


def _slice(
    g: Graph, out: Any, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any
) -> str:
    limits = [n if is_static([n]) else _END for n in limit_indices]  # the batch is never cut
    return g.op("Slice", x, start_indices, limits, range(out.ndim), strides or [1] * out.ndim)


def _dynamic_slice(g: Graph, out: Any, x: Value, *starts: Any, **_: Any) -> str:
    # vmap made it a gather unless the starts are constant.
    spans = zip(starts, x.shape, out.shape, strict=True)
    first = [np.clip(start, 0, whole - size) for start, whole, size in spans]
    limits = [int(start) + size for start, size in zip(first, out.shape, strict=True)]
    return _slice(g, out, x, start_indices=first, limit_indices=limits, strides=None)


def _reverse(g: Graph, out: Any, x: Value, *, dimensions: Any) -> str:
    backwards = [-1] * len(dimensions)
    return g.op("Slice", x, backwards, [-_END] * len(dimensions), dimensions, backwards)


def _pad(g: Graph, out: Any, x: Value, value: Value, *, padding_config: Any) -> str:
    before, after, between = zip(*padding_config, strict=True)
    if any(between):
        raise unsupported("the JAX primitive 'pad' between elements")
    return g.op("Pad", x, before + after, value)


def _gather(
    g: Graph, out: Any, x: Value, at: Value, inside: Any = None, *, fill_value: Any, **_: Any
) -> str:
    """`at` and `inside` come from `gather_coordinates`."""
    taken: Any = g.op("GatherND", x, g.cast(at, np.int64))
    if inside is None:
        return taken
    filler = np.array(fill_value, out.dtype)
    return _select(g, out, inside, filler, taken)


def _dot(g: Graph, out: Any, x: Value, y: Value, *, dimension_numbers: Any, **_: Any) -> str:
    a, b = (z if z.dtype == out.dtype else g.cast(z, out.dtype) for z in (x, y))
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    rank = len(x.shape)
    if (*x_summed, *y_summed) == (rank - 1, 0) and not x_batch and len(y.shape) <= 2:
        return g.op("MatMul", a, b)
    left = list(string.ascii_lowercase[:rank])
    right = list(string.ascii_lowercase[rank : rank + len(y.shape)])
    for i, j in zip((*x_summed, *x_batch), (*y_summed, *y_batch), strict=True):
        right[j] = left[i]
    free = [axis for axis in left + right if (axis in left) != (axis in right)]
    result = [left[i] for i in x_batch] + free
    return g.op("Einsum", a, b, equation="".join([*left, ",", *right, "->", *result]))


def _convolution(g: Graph, out: Any, x: Value, kernel: Value, **params: Any) -> str:
    if set(params["lhs_dilation"]) != {1} or params["batch_group_count"] != 1:
        raise unsupported("the JAX primitive 'conv_general_dilated' as a transposed convolution")
    # Each order lists the axes as ONNX wants them: batch, channels, then space.
    x_order, kernel_order, out_order = params["dimension_numbers"]
    before, after = zip(*params["padding"], strict=True)
    result = g.op(
        "Conv",
        g.op("Transpose", x, perm=x_order),
        g.op("Transpose", kernel, perm=kernel_order),
        strides=params["window_strides"],
        pads=before + after,
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return g.op("Transpose", result, perm=np.argsort(out_order).tolist())


_SAME_NAME = "abs add atan ceil cos div erf exp floor log mul neg sign sin sqrt sub tanh"

OPERATORS: dict[str, Callable[..., str]] = {
    **{name: partial(_plain, name.capitalize()) for name in _SAME_NAME.split()},
    **{name: partial(_logical, name.capitalize()) for name in ("and", "not", "or", "xor")},
    "eq": partial(_plain, "Equal"),
    "logistic": partial(_plain, "Sigmoid"),
    "pow": partial(_plain, "Pow"),
    "ge": partial(_ordering, "GreaterOrEqual"),
    "gt": partial(_ordering, "Greater"),
    "le": partial(_ordering, "LessOrEqual"),
    "lt": partial(_ordering, "Less"),
    "max": partial(_ordering, "Max"),
    "min": partial(_ordering, "Min"),
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "reduce_and": partial(_reduction, "ReduceMin"),
    "reduce_max": partial(_reduction, "ReduceMax"),
    "reduce_min": partial(_reduction, "ReduceMin"),
    "reduce_or": partial(_reduction, "ReduceMax"),
    "reduce_prod": partial(_reduction, "ReduceProd"),
    "reduce_sum": partial(_reduction, "ReduceSum"),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda g, out, *args, dimension: g.op("Concat", *args, axis=dimension),
    "conv_general_dilated": _convolution,
    "convert_element_type": lambda g, out, x, **_: g.cast(x, out.dtype),
    "cumsum": lambda g, out, x, axis, reverse: g.op("CumSum", x, axis, reverse=int(reverse)),
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "iota": _iota,
    "pad": _pad,
    "rem": lambda g, out, x, y: g.op("Mod", x, y, fmod=1),
    "reshape": _reshape,
    "rev": _reverse,
    "round": _round,
    "select_n": _select,
    "slice": _slice,
    "squeeze": lambda g, out, x, **_: g.reshape(x, out.shape),
    "tile": lambda g, out, x, reps: g.op("Tile", x, reps),
    "transpose": lambda g, out, x, permutation: g.op("Transpose", x, perm=permutation),
}
