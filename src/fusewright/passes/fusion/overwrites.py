"""Finds the reads that keep an array from being updated in place: those made after the update, or during it."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.traits import POINTWISE, UPDATES
from fusewright.ir.graph.queries import splat
from fusewright.passes.cost import loops as cost
from fusewright.passes.fusion.inlining import can_inline

_SEARCHED_FOR_TARGET = 64


def last_reads(computation: Computation, stored: Collection[Instruction] = ()) -> dict[Instruction, int]:
    """The position at which each value is last read, if all but the `stored` ones are computed where they are read."""
    latest: dict[Instruction, int] = {}
    for position, op in reversed(list(enumerate(computation.instructions))):
        computed = latest.get(op, position) if can_inline(op) and op not in stored else position
        for operand in op.operands:
            latest[operand] = max(latest.get(operand, 0), computed)
    return latest


def stale_reads(computation: Computation) -> Iterator[tuple[Instruction, Instruction]]:
    """Small reads that would follow an update and force a copy, each with it. Once stored, one can go before it."""
    overwriters: dict[Instruction, tuple[int, Instruction]] = {}  # the last of an array, or of one that it is made from
    for position, op in enumerate(computation.instructions):
        for array in filter(cost.is_large, _overwritten(op)) if op.shape.is_tuple or op.opcode in UPDATES else ():
            while array.opcode == "reshape":
                (array,) = array.operands
            overwriters[array] = position, op
    if not overwriters:
        return
    latest = last_reads(computation)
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


def reads_elsewhere(
    operand: Instruction, update: Instruction, targets: Collection[Instruction], stored: Collection[Instruction]
) -> bool:
    """Computed inline, might the operand read an element of the targets other than the one that it replaces?"""
    pending = [(operand, update.opcode == "dynamic-update-slice" and operand is update.operands[1])]
    seen = set(pending)
    while pending:
        value, aligned = pending.pop()
        if value in targets or len(seen) > _SEARCHED_FOR_TARGET:
            return True
        if not can_inline(value) or value in stored:
            continue
        sources = value.operands[1:] if aligned and _is_replaced_window(value, update) else value.operands
        for source in sources:
            step = (source, aligned and value.opcode in POINTWISE)
            if step not in seen:
                seen.add(step)
                pending.append(step)
    return False


def _is_replaced_window(value: Instruction, update: Instruction) -> bool:
    target, _, *starts = update.operands
    if value.opcode == "dynamic-slice":
        return list(value.operands) == [target, *starts]
    if value.opcode == "slice" and value.operands[0] is target:
        return all(dim.stride == 1 and dim.start == splat(start) for dim, start in zip(value.attrs["slice"], starts))
    return False
