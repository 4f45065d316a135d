"""Reading and rewiring the operations of a lowered program, which is StableHLO."""

from collections.abc import Container, Iterator
from typing import Any

from jax.extend.mlir import ir

Op = Any
Renaming = dict[Any, ir.Value]
WISHES = "mhlo.frontend_attributes"


def in_place(op: Op) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Each array of which it overwrites only a part, before and after."""
    if name_of(op) == "dynamic_update_slice" and op.operands[1].type != op.result.type:
        yield op.operands[0], op.result
    elif name_of(op) == "while":
        body = op.regions[1].blocks[0]
        for i, last in enumerate(ops_of(body)[-1].operands):
            if isinstance(last, ir.OpResult) and (body.arguments[i], last) in in_place(last.owner):
                yield op.operands[i], op.results[i]


def name_of(op: Op) -> str:
    """Without its dialect. What carries wishes to XLA has none, and so is left as it is."""
    return "" if WISHES in op.attributes else op.operation.name.partition(".")[2]


def rewire(outer: Op, renamed: Renaming) -> None:
    for op in nested([outer]):
        for number, x in enumerate(op.operands):
            if x in renamed:
                op.operands[number] = renamed[x]


def uses_outside(value: ir.Value, ops: Container[Op]) -> list[tuple[Op, int]]:
    return [(use.owner, use.operand_number) for use in value.uses if use.owner.operation not in ops]


def ops_of(block: ir.Block) -> list[Op]:
    return [op.operation for op in block]


def nested(ops: list[Op]) -> Iterator[Op]:
    for op in ops:
        yield op
        yield from nested([x for region in op.regions for block in region for x in ops_of(block)])


def source_of(value: ir.Value) -> Op:
    """The operation whose result it is, or whose block takes it."""
    owner = value.owner
    return (owner.owner if isinstance(owner, ir.Block) else owner).operation
