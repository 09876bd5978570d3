"""Checks that a module is well formed and in normal form, which is all that lowering takes."""

from __future__ import annotations

from fusewright.errors import Error, Malformed
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.verifier import check_computation

_INLINED = ("call", "fusion", "copy", "bitcast")
_TAKE_TUPLES = ("while", "conditional", "opt-barrier")


def verify_normal_form(module: Module) -> None:
    for computation in module.computations():
        try:
            check_computation(computation)
        except Error as error:
            raise Malformed(error.cause) from None
        for instruction in computation.instructions:
            if fault := _abnormality(instruction):
                raise Malformed(f"{fault} (in instruction '{instruction.name}')")


def _abnormality(instruction: Instruction) -> str | None:
    opcode, shape = instruction.opcode, instruction.shape
    if opcode in _INLINED:
        return f"a {opcode} is left"
    if shape != shape.logical():
        return f"{shape} is not row-major"
    if any(element.is_tuple for element in shape.elements):
        return f"{shape} is a tuple of tuples"
    if (
        shape.is_array
        and not shape.size
        and opcode not in ("constant", "parameter", "custom-call", "get-tuple-element")
    ):
        return "an empty array is computed"
    for operand in instruction.operands:
        if not operand.shape.is_tuple:
            continue
        if opcode not in (_TAKE_TUPLES if operand.opcode == "tuple" else ("get-tuple-element",)):
            return f"a {opcode} takes the whole of the {operand.opcode} '{operand.name}'"
    return None
