"""From a jaxpr to ONNX: an interpreter that computes what is constant and writes down the rest."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend.core import JaxprEqn, Literal
from jax.interpreters.partial_eval import dce_jaxpr

from purejaxppo.deploy.graph import Graph, Tensor, Value, is_static, unsupported
from purejaxppo.deploy.operators import OPERATORS
from purejaxppo.deploy.program import Program
from purejaxppo.deploy.rewrites import REWRITES, gather_coordinates

# Primitives that only wrap a jaxpr, and the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
# onnxruntime lacks common operators for the other types.
_TYPES = ("bool", "int32", "int64", "float32", "float64")


def to_onnx(program: Program, metadata: dict[str, str] | None = None) -> onnx.ModelProto:
    specs, structure = jax.tree.flatten(program.arguments)
    inputs = [Tensor(n, x.shape, x.dtype) for n, x in zip(program.input_names, specs, strict=True)]
    graph = Graph(inputs)
    outputs = _call(graph, lambda *xs: program.act(*jax.tree.unflatten(structure, xs)), inputs)
    model = graph.model(dict(zip(program.output_names, outputs, strict=True)))
    onnx.helper.set_model_props(model, metadata or {})
    return model


def _call(graph: Graph, function: Callable, args: Sequence[Value]) -> list[Value]:
    """Adds a JAX function of `args` to the graph, but for what its results do not need."""
    traced = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in args))
    jaxpr, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)
    return _run(graph, jaxpr, traced.consts, args)


def _run(graph: Graph, jaxpr: Any, consts: Sequence[Any], args: Sequence[Value]) -> list[Value]:
    values: dict[Any, Value] = dict(zip(jaxpr.invars, args, strict=True))
    values.update(zip(jaxpr.constvars, map(np.asarray, consts), strict=True))

    def read(var: Any) -> Value:
        dtype = var.aval.dtype  # a literal may be a Python number
        return np.asarray(var.val, dtype) if isinstance(var, Literal) else values[var]

    for eqn in jaxpr.eqns:
        results = _translated(graph, eqn, [read(var) for var in eqn.invars])
        values.update(zip(eqn.outvars, results, strict=True))
    return [read(var) for var in jaxpr.outvars]


def _translated(graph: Graph, eqn: JaxprEqn, args: list[Value]) -> Sequence[Value]:
    name, params = eqn.primitive.name, eqn.params
    outs: list[Any] = [var.aval for var in eqn.outvars]
    if name in _CALLS:
        return _inlined(graph, params[_CALLS[name]], args)
    if name == "cond" and isinstance(args[0], np.ndarray):  # vmap made every other one a select
        return _inlined(graph, params["branches"][int(args[0])], args[1:])
    if other := [out.dtype for out in outs if out.dtype.name not in _TYPES]:
        raise unsupported(f"values of type {other[0]}")
    if all(isinstance(x, np.ndarray) for x in args) and all(is_static(out.shape) for out in outs):
        return [np.asarray(x) for x in jax.tree.leaves(eqn.primitive.bind(*args, **params))]
    if name in REWRITES:
        return _call(graph, functools.partial(REWRITES[name], **params), args)
    if name not in OPERATORS:
        raise unsupported(f"the JAX primitive {name!r}")
    if name == "gather":
        locate = functools.partial(gather_coordinates, args[0].shape, outs[0].shape, **params)
        args = [args[0], *_call(graph, locate, args[1:])]
    (out,) = outs
    return [Tensor(OPERATORS[name](graph, out, *args, **params), out.shape, out.dtype)]


def _inlined(graph: Graph, jaxpr: Any, args: Sequence[Value]) -> list[Value]:
    """Some primitives hold a jaxpr with its constants, and some a bare one."""
    return _run(graph, getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ()), args)
