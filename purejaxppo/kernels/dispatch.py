"""`native_or`: a kernel where it can run, and its definition in JAX everywhere else.

Only JAX knows what becomes of a traced program, so this is a primitive with a rule for each case.
`lax.platform_dependent` would trace the definition even where it is not needed, which takes as
long as the kernels save in compiling, and it cannot tell an export from a run.

Kernels for another device would be a second `Library` for that platform, with the same handlers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from purejaxppo.types import Array, PyTree

Flat = Callable[..., Sequence[Array]]

_native_or = Primitive("native_or")
_native_or.multiple_results = True


def native_or(native: Callable, definition: Callable, *args: PyTree) -> PyTree:
    """`native(*args)`, which must equal `definition(*args)`. Neither may close over a tracer."""
    leaves, tree = jax.tree.flatten(args)
    returned: list[Any] = []

    def flat(function: Callable) -> Flat:
        def on_leaves(*leaves: Array) -> list[Array]:
            results, structure = jax.tree.flatten(function(*jax.tree.unflatten(tree, leaves)))
            returned[:] = [structure]
            return results

        return on_leaves

    results = _native_or.bind(*leaves, native=jax.jit(flat(native)), definition=flat(definition))
    return returned[0].unflatten(results)


@_native_or.def_impl
def _(*args: Array, native: Flat, definition: Flat) -> Sequence[Array]:
    return native(*args)


@_native_or.def_effectful_abstract_eval
def _(*avals: Any, native: Flat, definition: Flat) -> tuple[Sequence[Any], Any]:
    traced = jax.make_jaxpr(native)(*avals)
    return traced.out_avals, traced.effects


def _differentiated(primals: Sequence, tangents: Sequence, native: Flat, definition: Flat) -> Any:
    return jax.jvp(definition, tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))


def _batched(args: Sequence, axes: Sequence, native: Flat, definition: Flat) -> Any:
    native, definition = (jax.vmap(function, tuple(axes)) for function in (native, definition))
    results = _native_or.bind(*args, native=native, definition=definition)
    return results, [0] * len(results)


def runs_natively(context: Any) -> bool:
    """Whether the program that is being lowered is for this process's CPU, and in one piece."""
    program = context.module_context
    here = tuple(program.platforms) == ("cpu",) and not program.lowering_parameters.for_export
    # Outside `shard_map`, XLA divides the work among the devices, and it cannot divide a kernel.
    return here and getattr(program.axis_context, "num_devices", 1) == 1


def _lowered(context: Any, *args: Any, native: Flat, definition: Flat) -> Any:
    return mlir.lower_fun(native if runs_natively(context) else definition)(context, *args)


ad.primitive_jvps[_native_or] = _differentiated
batching.primitive_batchers[_native_or] = _batched
mlir.register_lowering(_native_or, _lowered)
