"""Checks that a module is well formed."""

from __future__ import annotations

from fusewright.errors import Error, Place
from fusewright.ir.graph import limits
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.ops import infer


def verify(module: Module) -> None:
    """Raise an Error at the first instruction that is wrong."""
    for computation in module.computations():
        check_computation(computation)
    check_nesting(module)


def check_computation(computation: Computation) -> None:
    defined: set[Instruction] = set()
    for instruction in computation.instructions:
        _check_instruction(instruction, defined)
        defined.add(instruction)
    if computation.root not in defined:
        raise Error(f"the root '{computation.root.name}' is not in '{computation.name}'", computation.root.place)
    check_parameters(computation)


def in_instruction(cause: str, name: str, place: Place | None) -> Error:
    return Error(f"{cause} (in instruction '{name}')", place)


def _check_instruction(instruction: Instruction, defined: set[Instruction]) -> None:
    try:
        if instruction in defined:
            raise Error("it is listed twice")
        for operand in instruction.operands:
            if operand not in defined:
                raise Error(f"the operand '{operand.name}' does not come before it in its computation")
        shapes = [operand.shape for operand in instruction.operands]
        _, filled = infer(instruction.opcode, shapes, instruction.attrs, instruction.shape)
        if missing := [name for name in filled if name not in instruction.attrs]:
            raise Error(f"{instruction.opcode} lacks the default of '{missing[0]}'")
    except Error as error:
        raise in_instruction(error.cause, instruction.name, instruction.place) from None


def check_parameters(computation: Computation) -> None:
    for expected, parameter in enumerate(computation.parameters):
        number = parameter.attrs["number"]
        if number < expected:
            cause = f"parameter number {number} already belongs to '{computation.parameters[number].name}'"
            raise in_instruction(cause, parameter.name, parameter.place)
        if number > expected:
            cause = f"'{computation.name}' has parameter({number}) but no parameter({expected})"
            raise in_instruction(cause, parameter.name, parameter.place)


def check_nesting(module: Module) -> None:
    """Refuse a module whose control flow is too deep to recurse over, or that is too large once inlined."""
    depths: dict[Computation, int] = {}
    sizes: dict[Computation, int] = {}
    for computation in module.computations():
        depth, size = 0, len(computation.instructions)
        for instruction in computation.instructions if computation.callees else ():
            for callee in instruction.called() if instruction.attrs else ():
                depth = max(depth, depths[callee] + (instruction.opcode not in ("call", "fusion")))
                size += sizes[callee]
                if depth > limits.MAX_NESTING:
                    cause = f"loops, branches and reducers nest deeper than the limit of {limits.MAX_NESTING}"
                    raise in_instruction(cause, instruction.name, instruction.place)
                if size > limits.MAX_INSTRUCTIONS:
                    cause = f"calls expand to more than the limit of {limits.MAX_INSTRUCTIONS:,} instructions"
                    raise in_instruction(cause, instruction.name, instruction.place)
        depths[computation], sizes[computation] = depth, size
