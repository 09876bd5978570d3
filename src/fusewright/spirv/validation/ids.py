"""That every id is defined once, and where its uses can see it."""

from __future__ import annotations

from collections.abc import Iterable

from fusewright.spirv.grammar import family
from fusewright.spirv.module import MAX_BOUND, UNKNOWN_OP, Id, Instruction, Module
from fusewright.spirv.opcodes import LABELLING

_LOOKING_AHEAD = ("Debug", "Annotation", "Mode-Setting", "Extension", "Graph")  # families


def check_ids(module: Module) -> dict[Id, Instruction]:
    """Return the definition of each id, except those that unknown instructions may define."""
    if module.bound > MAX_BOUND:
        raise module.error(f"the id bound {module.bound} is over the limit of {MAX_BOUND}", 3)
    definitions: dict[Id, Instruction] = {}
    doubtful: set[int] = set()
    for instruction in module.instructions():
        if instruction.op == UNKNOWN_OP:
            doubtful.update(instruction.operands[1:3])
        elif instruction.id in definitions:
            raise module.error(f"{instruction.id} is defined twice", instruction.origin)
        elif instruction.id >= module.bound and instruction.id:
            raise module.error(f"{instruction.id} is not below the id bound {module.bound}", instruction.origin)
        elif instruction.id:
            definitions[instruction.id] = instruction
    doubtful -= definitions.keys()
    for line in module.instructions():
        if line.op == "OpLine" and (file := definitions.get(line.operands[0])) and file.op != "OpString":
            raise module.error(f"OpLine names {file} as its file, which is not an OpString", line.origin)

    def check_uses(instructions: Iterable[Instruction], *visible: set[Id]) -> None:
        for instruction in instructions:
            for used in (*instruction.ids(), *([instruction.type] if instruction.type else ())):
                if used in doubtful or any(used in scope for scope in visible):
                    continue
                cause = (
                    "is not defined before it, or is in another function" if used in definitions else "is not defined"
                )
                raise module.error(f"{instruction} uses {used}, which {cause}", instruction.origin)

    declared = {function.id for function in module.functions}
    everything = set(definitions)
    all_globals = declared | {each.id for each in module.outside_functions() if each.id}

    def check_globals(instructions: Iterable[Instruction]) -> None:
        for instruction in instructions:
            op = instruction.op
            looks_ahead = family(op) in _LOOKING_AHEAD or op == "OpTypeForwardPointer"
            may_name_locals = op in (*LABELLING, "OpGroupDecorate")
            visible = everything if may_name_locals else all_globals if looks_ahead else declared
            check_uses((*instruction.lines, instruction), visible)
            if op == "OpTypeForwardPointer":
                declared.add(instruction.operands[0])
            elif instruction.id:
                declared.add(instruction.id)

    check_globals(module.globals)
    for function in module.functions:
        instructions = [each for instruction in function.instructions() for each in (*instruction.lines, instruction)]
        check_uses(instructions, declared, {each.id for each in instructions if each.id})
        check_globals(function.trailer)
    return definitions
