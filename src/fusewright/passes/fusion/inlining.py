"""Which values need no buffer of their own."""

from __future__ import annotations

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import CHOOSERS, POINTWISE, VIEWS


def can_inline(instruction: Instruction) -> bool:
    opcode = instruction.opcode
    if opcode == "constant":
        return not instruction.shape.dims
    return opcode in VIEWS or opcode in CHOOSERS or opcode in POINTWISE


def under_reshapes(instruction: Instruction) -> Instruction:
    """Buffers are flat, so a stored reshape is the buffer of its operand."""
    while instruction.opcode == "reshape":
        instruction = instruction.operands[0]
    return instruction
