"""Between native kernels, each stretch of small operations becomes one kernel of XLA's.

On a CPU, XLA compiles and launches a kernel for every few operations, and for a small environment
that costs more than the work. It can also compile a whole call as one, but does so only for tiny
loops. This asks the same for the rest of an update. It edits the lowered program, because only
there are the sizes final: until then, a `vmap` may still grow them.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, stablehlo
from jax.interpreters import ad, batching, mlir

from purejaxppo.kernels.dispatch import runs_natively
from purejaxppo.kernels.operations import (
    WISHES,
    Op,
    Renaming,
    in_place,
    name_of,
    nested,
    ops_of,
    rewire,
    source_of,
    uses_outside,
)
from purejaxppo.types import PyTree

# What such a call may hold is in XLA's small_while_loop_hoisting_pass.cc. Above all, it cannot call
# a library, and XLA may give one any product, or an operation on an array as large as this.
_LARGE = 4096
_AS_ONE_KERNEL = {"xla_cpu_small_call": "true", "inlineable": "false"}
_FEWEST = 8  # operations that are worth a call
_TYPES = {"f32", "f64", "i1"} | {f"{sign}i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_ARITHMETIC = """
    abs add and atan2 bitcast_convert broadcast_in_dim ceil clamp compare concatenate convert cosine
    divide erf_inv exponential exponential_minus_one floor gather iota is_finite log log_plus_one
    logistic maximum minimum multiply negate not or pad power reduce reduce_window remainder reshape
    reverse round_nearest_even rsqrt select shift_left shift_right_arithmetic shift_right_logical
    sign sine slice sqrt square subtract tanh transpose xor
""".split()  # noqa: SIM905
_EXACT = ("add", "subtract", "constant")  # no product can hide in these
_STRUCTURE = ("call", "case", "constant", "return", "while")

_mark = Primitive("merged")
_mark.def_impl(lambda x: x)
_mark.def_abstract_eval(lambda x: x)
batching.defvectorized(_mark)
ad.deflinear2(_mark, lambda cotangent, _: [cotangent])


def merged(function: Callable) -> Callable:
    """The same function. Its first result must be one that it computes, and not one passed on."""
    call = jax.jit(function)

    @functools.wraps(function)
    def marked(*args: PyTree, **keywords: PyTree) -> PyTree:
        (first, *others), tree = jax.tree.flatten(call(*args, **keywords))
        return jax.tree.unflatten(tree, [_mark.bind(first), *others])

    return marked


def _lowered(context: Any, x: ir.Value) -> list[ir.Value]:
    known = jax.__version_info__ < (0, 12)  # XLA promises nothing here, so each is tried first
    if known and runs_natively(context) and name_of(source_of(x)) == "call":
        _Program(context.module_context, source_of(x)).merge_inside(source_of(x))
    return [x]


mlir.register_lowering(_mark, _lowered, cacheable=False)


class _Program:
    def __init__(self, context: mlir.ModuleContext, call: Op) -> None:
        self._module, self._functions = context.module, context.symbol_table
        self._size = functools.cache(self._measure)
        with ir.InsertionPoint.at_block_begin(self._blocks(call)[0]):  # known only when it runs
            half = stablehlo.optimization_barrier([mlir.ir_constant(np.float32(0.5))])
            self._one = stablehlo.add(half, half)
        self._first = source_of(half), source_of(self._one)

    def merge_inside(self, outer: Op) -> None:
        for block in self._blocks(outer):
            self._flatten(block)
            end = ops_of(block)[-1]
            for fits, ops in self._stages(block):
                for op in ops:
                    op.move_before(end)
                    if not fits and name_of(op) in ("case", "while"):
                        self.merge_inside(op)
                if fits and sum(map(self._size, ops)) >= _FEWEST:
                    self._as_one_call(ops)

    def _measure(self, op: Op) -> float:
        """The operations in it, or infinity if one kernel cannot hold it."""
        name, arrays = name_of(op), [*op.results, *op.operands]
        if not all(map(_is_plain, arrays)):
            return math.inf
        if name in ("dynamic_slice", "dynamic_update_slice"):  # only the slice is touched
            arrays = [op.results[0] if name == "dynamic_slice" else op.operands[1]]
        elif name in _STRUCTURE:
            arrays = []
        elif name not in _ARITHMETIC:
            return math.inf
        if not all(map(_is_small, arrays)):
            return math.inf
        return 1 + sum(self._size(inner) for block in self._blocks(op) for inner in ops_of(block))

    def _blocks(self, op: Op) -> list[ir.Block]:
        holder = self._functions[op.attributes["callee"].value] if name_of(op) == "call" else op
        return [block for region in holder.regions for block in region]

    def _flatten(self, block: ir.Block) -> None:
        """Put its body in place of each call."""
        waiting = ops_of(block)
        for call in waiting:
            if name_of(call) == "call":
                (body,) = self._blocks(call)
                renamed: Renaming = dict(zip(body.arguments, call.operands, strict=True))
                *originals, end = ops_of(body)
                for original in originals:
                    waiting.append(original.clone(ir.InsertionPoint(call)).operation)
                    rewire(waiting[-1], renamed)
                    renamed |= zip(original.results, waiting[-1].results, strict=True)
                for result, x in zip(call.results, end.operands, strict=True):
                    result.replace_all_uses_with(renamed[x])
                call.erase()

    def _stages(self, block: ir.Block) -> list[tuple[bool, list[Op]]]:
        """Operations that fit and others, in turn. Each comes as late as its users allow."""
        stages = defaultdict(list)
        needed_by: dict[Op, int] = defaultdict(int)
        for op in reversed(ops_of(block)[:-1]):
            if name_of(op) != "constant" and op not in self._first:
                stage = needed_by[op]  # counted from the end; the even ones fit
                stage += (stage % 2 == 0) != (self._size(op) < math.inf)
                stages[stage].append(op)
                for source in (source_of(x) for inner in nested([op]) for x in inner.operands):
                    needed_by[source] = max(needed_by[source], stage)
        return [(stage % 2 == 0, stages[stage][::-1]) for stage in sorted(stages, reverse=True)]

    def _rounding_alike(self, op: Op) -> list[Op]:
        """Multiplies each term of a sum by a 1 that XLA cannot see, and gives `op` after those.

        Otherwise a product and a sum would be rounded once or twice, as their buffers happen to
        lie, and `run` would not give the bits of `make_train`.
        """
        added: list[Op] = []
        if name_of(op) in ("case", "while"):
            for block in self._blocks(op):
                self._flatten(block)
                for inner in ops_of(block):
                    self._rounding_alike(inner)
        elif name_of(op) in ("add", "subtract", "reduce"):
            for number, x in enumerate(op.operands):
                kind = x.type.element_type
                if isinstance(kind, ir.FloatType) and name_of(source_of(x)) not in _EXACT:
                    with ir.InsertionPoint(op):
                        one = stablehlo.convert(ir.RankedTensorType.get([], kind), self._one)
                        ones = stablehlo.broadcast_in_dim(x.type, one, [])
                        op.operands[number] = stablehlo.multiply(x, ones)
                    added += map(source_of, (one, ones, op.operands[number]))
        return [*added, op]

    def _as_one_call(self, ops: list[Op]) -> None:
        ops = [new for op in ops for new in self._rounding_alike(op)]
        members = dict.fromkeys(nested(ops))
        used = dict.fromkeys(
            x for op in members for x in op.operands if source_of(x) not in members
        )
        constants = [x for x in used if name_of(source_of(x)) == "constant" and _is_small(x)]
        inputs = [x for x in used if x not in constants]
        uses = {x: uses_outside(x, members) for op in ops for x in op.results}
        outputs = [x for x, later in uses.items() if later]

        # XLA aborts if it simplifies away all uses of such a call's argument. So a barrier hides
        # which are constants, and the call hands each back, unless it surely uses it in place.
        written = {before for op in ops for before, after in in_place(op) if uses[after]}
        returned = outputs + [x for x in inputs if x not in written]
        with ir.InsertionPoint(self._module.body):
            types = [x.type for x in inputs], [x.type for x in returned]
            function = func.FuncOp("merged", types, visibility="private")
        self._functions.insert(function)  # which makes its name unique
        with ir.InsertionPoint(ops[0]):
            call = func.CallOp(function, [stablehlo.optimization_barrier([x]) for x in inputs])
        call.attributes[WISHES] = mlir.ir_attribute(_AS_ONE_KERNEL)
        for x, result in zip(outputs, call.results, strict=False):
            for user, number in uses[x]:
                user.operands[number] = result

        body = function.add_entry_block()
        with ir.InsertionPoint(body):
            renamed = dict(zip(inputs, body.arguments, strict=True))
            renamed |= {x: source_of(x).clone().result for x in constants}  # so that XLA folds them
            for op in ops:
                body.append(op)
                rewire(op, renamed)
            func.ReturnOp([renamed.get(x, x) for x in returned])


def _is_plain(x: ir.Value) -> bool:
    kind = x.type
    ranked = isinstance(kind, ir.RankedTensorType)
    return ranked and 0 not in kind.shape and str(kind.element_type) in _TYPES


def _is_small(x: ir.Value) -> bool:
    return math.prod(x.type.shape) < _LARGE
