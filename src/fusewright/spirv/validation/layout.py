"""That every instruction stands where it may, and every id is defined once."""

from __future__ import annotations

from collections.abc import Iterable

from fusewright.spirv.grammar import EXTENSIONS, OPCODES, enumerant, family
from fusewright.spirv.module import UNKNOWN_OP, Function, Id, Instruction, Module, Unknown
from fusewright.spirv.opcodes import LABELLING, MERGES, TERMINATORS

_SECTIONS = (
    ("capabilities", "OpCapability"),
    ("extensions", "OpExtension"),
    ("imports", "OpExtInstImport"),
    ("the memory model", "OpMemoryModel", "OpSamplerImageAddressingModeNV"),
    ("entry points", "OpEntryPoint"),
    ("execution modes", "OpExecutionMode", "OpExecutionModeId"),
    ("sources", "OpString", "OpSource", "OpSourceContinued", "OpSourceExtension"),
    ("names", "OpName", "OpMemberName"),
    ("processing notes", "OpModuleProcessed"),
    ("decorations", *(entry.name for entry in OPCODES.by_name.values() if entry.family == "Annotation")),
    ("types, constants and variables",),
)
_SECTION_OF = {op: position for position, (_, *ops) in enumerate(_SECTIONS) for op in ops}
_DECLARATIONS = len(_SECTIONS) - 1
_VENDOR_FAMILIES = ("", "@exclude")  # the grammar does not say where these belong
_MAX_BOUND = 0x3FFFFF


def check_layout(module: Module) -> None:
    _check_understood(module)
    section = 0
    for instruction in module.globals:
        op = instruction.op
        if family(op) in _VENDOR_FAMILIES:
            continue
        if not _is_global(op) and op not in ("OpVariable", "OpUndef", "OpExtInst", "OpLine", "OpNoLine"):
            raise module.error(f"{instruction} must be inside a function", instruction.origin)
        own = _SECTION_OF.get(op, _DECLARATIONS)
        if own < section:
            raise module.error(f"{instruction} must come before {_SECTIONS[section][0]}", instruction.origin)
        section = own
    ops = [instruction.op for instruction in module.globals]
    if ops.count("OpMemoryModel") != 1:
        cause = f"a module needs one OpMemoryModel, but this has {ops.count('OpMemoryModel')}"
        raise module.error(cause, module.globals[-1].origin if module.globals else 5)
    capabilities = [enumerant("Capability", each.operands[0]) for each in module.globals if each.op == "OpCapability"]
    if "OpEntryPoint" not in ops and "Linkage" not in capabilities:
        raise module.error("a module needs an OpEntryPoint, or the Linkage capability", module.globals[-1].origin)
    for function in module.functions:
        _check_function(module, function)


def _is_global(op: str) -> bool:
    return op in _SECTION_OF or op.startswith(("OpType", "OpConstant", "OpSpecConstant"))


def _check_understood(module: Module) -> None:
    """Words outside the grammar are a fault, unless the module says that it uses something newer."""
    for each in module.globals:
        if each.op == "OpExtension" and each.operands[0] not in EXTENSIONS:
            return
    for instruction in module.instructions():
        if instruction.op == UNKNOWN_OP:
            raise module.error(f"unknown opcode {instruction.operands[0]}", instruction.origin)
        if not instruction.is_understood:
            word = next(operand for operand in instruction.operands if type(operand) is Unknown)
            raise module.error(f"{instruction} has an unknown or surplus operand, {word:#x}", instruction.origin)


def _check_function(module: Module, function: Function) -> None:
    for instruction in function.parameters:
        if instruction.op != "OpFunctionParameter":
            raise module.error(f"{instruction} must be inside a block", instruction.origin)
    for instruction in function.trailer:
        if instruction.op not in ("OpExtInst", "OpLine", "OpNoLine", UNKNOWN_OP):
            raise module.error(f"{instruction} cannot follow an OpFunctionEnd", instruction.origin)
    for block in function.blocks:
        if not block.instructions or block.terminator.op not in (*TERMINATORS, UNKNOWN_OP):
            last = (block.instructions or [block.label])[-1]
            raise module.error(f"{block} does not end in a branch or a return", last.origin)
        opening = "OpVariable" if block is function.blocks[0] else "OpPhi"
        is_open = True
        for instruction, following in zip(block.instructions, block.instructions[1:]):
            if cause := _misplacement(instruction, following, opening if is_open else None):
                raise module.error(f"{instruction} {cause}", instruction.origin)
            is_open = is_open and instruction.op in (opening, "OpExtInst")  # debug information may come first


def _misplacement(instruction: Instruction, following: Instruction, opening: str | None) -> str | None:
    op = instruction.op
    if op in TERMINATORS:
        return "must be the last instruction of its block"
    if (_is_global(op) and family(op) not in _VENDOR_FAMILIES) or op == "OpFunctionParameter":
        return "cannot be inside a block"
    if op == "OpPhi" and opening != op:
        return "must be at the start of a block that is not the function's first"
    if op == "OpVariable" and opening != op:
        return "must be at the start of the function's first block"
    if op in MERGES:
        branch = "OpBranch" if op == "OpLoopMerge" else "OpSwitch"
        if following.op not in (branch, "OpBranchConditional"):
            return f"must come just before an {branch} or an OpBranchConditional"
    return None


def check_ids(module: Module) -> dict[Id, Instruction]:
    """Return the definition of each id, except those that unknown instructions may define."""
    if module.bound > _MAX_BOUND:
        raise module.error(f"the id bound {module.bound} is over the limit of {_MAX_BOUND}", 3)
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
    all_globals = declared | {each.id for each in module.globals if each.id}
    everything = set(definitions)
    for instruction in module.globals:
        op = instruction.op
        looks_ahead = op in _SECTION_OF or op in ("OpTypeForwardPointer", "OpExtInst")
        visible = everything if op in (*LABELLING, "OpGroupDecorate") else all_globals if looks_ahead else declared
        check_uses((*instruction.lines, instruction), visible)
        if op == "OpTypeForwardPointer":
            declared.add(instruction.operands[0])
        elif instruction.id:
            declared.add(instruction.id)
    for function in module.functions:
        instructions = [each for instruction in function.instructions() for each in (*instruction.lines, instruction)]
        check_uses(instructions, declared, {each.id for each in instructions if each.id})
        declared.update(each.id for each in function.trailer if each.id)
        check_uses(function.trailer, declared)
    return definitions
