"""What is worth computing while compiling, and keeping in the program. Work counts cheap ops on one element."""

from __future__ import annotations

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import CHEAP, GIVEN, STEPS, VIEWS
from fusewright.ir.graph.queries import depth_of, has_effects

LEAST_SOURCE_BYTES = 256  # what is made of scalars alone is mostly an index, or as cheap as one
_LEAST_WORK = 1 << 17  # tens of microseconds at each call, for some milliseconds of compiling
_MOST_WORK = 1 << 32  # so that compiling stays brief
_FREE_BYTES = 16 << 20  # beyond this, a value is kept only if it is about as large as its source
_WORK_OF_A_LOAD = 4
_FOR_EACH_ELEMENT = {"sort": 64, "topk": 16, "fft": 32}
_PRODUCTS_IN_AN_OP = 8


def work_of(op: Instruction) -> int | None:
    """None for what has to wait for the call."""
    if op.opcode in GIVEN - {"get-tuple-element"} or op.opcode in STEPS or has_effects(op):
        return None
    size = max(leaf.size for x in (op, *op.operands) for leaf in x.shape.leaves())
    if op.opcode in ("dot", "convolution"):
        work = size + op.shape.size * depth_of(op) // _PRODUCTS_IN_AN_OP
    elif op.opcode in VIEWS or op.opcode == "get-tuple-element":
        work = 0
    else:
        work = size * (1 if op.opcode in CHEAP else _FOR_EACH_ELEMENT.get(op.opcode, _WORK_OF_A_LOAD))
    return work if max(work, 64 * size) <= _MOST_WORK else None


def is_worth_keeping(op: Instruction, work: int, source_bytes: int) -> bool:
    is_costly = work >= max(_LEAST_WORK, _WORK_OF_A_LOAD * op.shape.size)
    return is_costly and source_bytes >= LEAST_SOURCE_BYTES and op.shape.byte_size <= max(_FREE_BYTES, 2 * source_bytes)
