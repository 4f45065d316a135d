"""JAX primitives that ONNX lacks, written in JAX with ones that it has.

A rewrite takes the primitive's operands and parameters.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun
from jax.extend.core.primitives import scan_p

from purejaxppo.deploy.graph import unsupported
from purejaxppo.types import Array


def _log1p(x: Array, **_: Any) -> Array:
    # The last term puts back what rounding took from a small x. A Beta's mode depends on it.
    rounded = 1 + x
    return jnp.log(rounded) + jnp.where(jnp.abs(x) < 0.5, (x - (rounded - 1)) / rounded, 0)


def _integer_pow(x: Array, *, y: int) -> Array:
    power = functools.reduce(lax.mul, [x] * abs(y)) if y else jnp.ones_like(x)
    return 1 / power if y < 0 else power


def _split(x: Array, *, sizes: Sequence[int], axis: int) -> list[Array]:
    edges = itertools.accumulate(map(int, sizes), initial=0)
    return [lax.slice_in_dim(x, *span, axis=axis) for span in itertools.pairwise(edges)]


def _stack(*parts: Array, axis: int) -> Array:
    return lax.concatenate([lax.expand_dims(x, [axis]) for x in parts], axis)


def _unstack(x: Array, *, axis: int) -> list[Array]:
    return [lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])]


def _scan(*args: Array, jaxpr: Any, length: int, reverse: bool, **params: Any) -> list[Array]:
    """Unrolled. The policy's own scan, over time, has one step."""
    # JAX's versions describe the operands in different ways, but a scanned one has an axis more.
    scan = functools.partial(scan_p.bind, jaxpr=jaxpr, length=length, reverse=reverse, **params)
    whole = _same_rank(args, jaxpr.in_avals)
    carried = _same_rank(jax.eval_shape(scan, *args), jaxpr.out_avals)
    consts, carry, xs = args[: whole - carried], args[whole - carried : whole], args[whole:]
    ys = {}
    for i in reversed(range(length)) if reverse else range(length):
        now = [lax.index_in_dim(x, i, keepdims=False) for x in xs]
        results = jaxpr_as_fun(jaxpr)(*consts, *carry, *now)
        carry, ys[i] = results[:carried], results[carried:]
    return [*carry, *(_stack(*y, axis=0) for y in zip(*map(ys.get, range(length)), strict=True))]


def _same_rank(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    return sum(x.ndim == y.ndim for x, y in zip(outer, inner, strict=True))


def _pooled(combine: Callable, neutral: float, x: Array, **params: Any) -> Array:
    """Axis by axis, a combination of shifted slices."""
    if set(params["base_dilation"]) != {1}:
        raise unsupported("the JAX primitive 'reduce_window' with base_dilation")
    if np.any(params["padding"]):
        margins = [(before, after, 0) for before, after in params["padding"]]
        x = lax.pad(x, jnp.array(neutral).astype(x.dtype), margins)
    windows = (params[f"window_{name}"] for name in ("dimensions", "strides", "dilation"))
    for axis, (size, stride, dilation) in enumerate(zip(*windows, strict=True)):
        if size > 1 or stride > 1:
            starts = range(0, size * dilation, dilation)
            span = x.shape[axis] - starts[-1]
            shifted = [lax.slice_in_dim(x, i, i + span, stride, axis) for i in starts]
            x = functools.reduce(combine, shifted)
    return x


def gather_coordinates(
    source: Sequence[Any], shape: Sequence[Any], indices: Array, **params: Any
) -> list[Array]:
    """Where each element of a gather lies in its source, as [*shape, len(source)].

    If the gather fills in what is out of bounds, then also whether each element is within them.
    """
    axes, sizes = params["dimension_numbers"], params["slice_sizes"]
    index_axes = [axis for axis in range(len(shape)) if axis not in axes.offset_dims]
    dropped = (*axes.collapsed_slice_dims, *axes.operand_batching_dims)
    sliced = [axis for axis in range(len(source)) if axis not in dropped]
    # The result's axis along which each of the source's axes advances.
    follows = dict(zip(sliced, axes.offset_dims, strict=True))
    for axis, i in zip(axes.operand_batching_dims, axes.start_indices_batching_dims, strict=True):
        follows[axis] = index_axes[i]
    at = [
        lax.broadcasted_iota(indices.dtype, shape, follows[axis])
        if axis in follows
        else jnp.zeros(shape, indices.dtype)
        for axis in range(len(source))
    ]
    inside = jnp.ones(shape, bool)
    for axis, start in zip(axes.start_index_map, _unstack(indices, axis=-1), strict=True):
        start = lax.broadcast_in_dim(start, shape, index_axes)
        allowed = jnp.clip(start, 0, source[axis] - sizes[axis])
        at[axis], inside = at[axis] + allowed, inside & (allowed == start)
    fills = params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    return [_stack(*at, axis=len(shape)), *[inside] * fills]


REWRITES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("copy", "name", "stop_gradient"), lambda x, **_: x),
    "add_any": lax.add,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "erfc": lambda x, **_: 1 - lax.erf(x),
    "expm1": lambda x, **_: jnp.exp(x) - 1,
    "integer_pow": _integer_pow,
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "log1p": _log1p,
    "log2": lambda x, **_: jnp.log(x) / jnp.log(2).astype(x.dtype),
    "ne": lambda x, y: ~(x == y),
    "reduce_window_max": functools.partial(_pooled, lax.max, -np.inf),
    "reduce_window_min": functools.partial(_pooled, lax.min, np.inf),
    "reduce_window_sum": functools.partial(_pooled, lax.add, 0),
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "scan": _scan,
    "split": _split,
    "square": lambda x: x * x,
    "stack": _stack,
    "unstack": _unstack,
}
