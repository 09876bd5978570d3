"""Finds the small reads of an array that would be made after it is updated, and so would force a copy of all of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.traits import UPDATES
from fusewright.passes.cost import loops as cost


def stale_reads(
    computation: Computation, can_inline: Callable[[Instruction], bool]
) -> Iterator[tuple[Instruction, Instruction]]:
    """Each with the update. Once stored, such a read can be ordered before that."""
    overwriters: dict[Instruction, tuple[int, Instruction]] = {}  # the last of an array, or of one that it is made from
    for position, op in enumerate(computation.instructions):
        for array in filter(cost.is_large, _overwritten(op)):
            while array.opcode == "reshape":
                (array,) = array.operands
            overwriters[array] = position, op
    if not overwriters:
        return
    latest: dict[Instruction, int] = {}  # where a value is computed if it is not stored
    for position, op in reversed(list(enumerate(computation.instructions))):
        for operand in op.operands:
            latest[operand] = max(latest.get(operand, 0), latest.get(op, position) if can_inline(op) else position)
    for op in filter(can_inline, computation.instructions):
        for source in (operand for operand in op.operands if operand in overwriters):
            position, update = overwriters[source]
            if not cost.are_few([op], source):
                overwriters.setdefault(op, overwriters[source])
            elif position < latest.get(op, 0):
                yield op, update


def _overwritten(op: Instruction) -> list[Instruction]:
    if op.opcode in UPDATES:
        return list(op.operands[: len(list(op.shape.leaves()))])
    if op.opcode == "while":
        pairs = zip(op.operands[0].operands, op.attrs["body"].root.operands)
        return [
            x for x, new in pairs if not (new.opcode == "get-tuple-element" and new.operands[0].opcode == "parameter")
        ]
    cases = op.operands[1:] if op.opcode == "conditional" else ()
    return [x for case in cases for x in case.operands if x.shape in op.shape.elements]
