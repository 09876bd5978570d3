"""Making a module smaller: without debug or non-semantic instructions, and with ids that leave no gaps."""

from __future__ import annotations

from collections.abc import Callable

from fusewright.spirv.analysis.declarations import Declarations
from fusewright.spirv.grammar import DEBUG_SETS, enumerant, family
from fusewright.spirv.module import Id, Instruction, Module, without
from fusewright.spirv.opcodes import EXTENDED

_REFLECTION_DECORATIONS = ("UserSemantic", "UserTypeGOOGLE", "CounterBuffer")
_REFLECTION_EXTENSIONS = ("SPV_GOOGLE_hlsl_functionality1", "SPV_GOOGLE_user_type", "SPV_KHR_non_semantic_info")
_STRING_DECORATIONS = ("OpDecorateString", "OpMemberDecorateString")


def strip_debug(module: Module) -> None:
    """Remove sources, names, lines and debug information. A string stays if a print, say, still uses it."""
    declarations = Declarations(module)
    imports = {result for result, imported in declarations.imports.items() if imported.name in DEBUG_SETS}
    _remove(
        module,
        lambda each: (family(each.op) == "Debug" and each.op != "OpString") or _belongs_to(each, imports),
    )
    # A word that the grammar does not explain may be a string's id too.
    used = {word for each in module.instructions() for word in (each.ids() if each.is_understood else each.operands)}
    _remove(module, lambda each: each.op == "OpString" and each.id not in used)


def strip_nonsemantic(module: Module) -> None:
    """Remove the instructions of all `NonSemantic` sets, and the decorations that serve only reflection."""
    imports = {result for result, imported in Declarations(module).imports.items() if not imported.is_semantic}
    _remove(module, lambda each: _belongs_to(each, imports) or _is_reflection(each))
    if not any(each.op in _STRING_DECORATIONS for each in module.globals):
        _remove(module, lambda each: each.op == "OpExtension" and each.operands == ["SPV_GOOGLE_decorate_string"])


def compact_ids(module: Module) -> None:
    """Number the ids from 1, in the order in which they first appear."""
    instructions = list(module.instructions())
    numbers: dict[Id, Id] = {}
    for instruction in instructions:
        if not instruction.is_understood:
            cause = f"cannot renumber the ids: the grammar does not say which words of this {instruction.op} are ids"
            raise module.error(cause, instruction.origin)
        for result in filter(None, (instruction.type, instruction.id, *instruction.ids())):
            numbers.setdefault(result, Id(len(numbers) + 1))
    for instruction in set(instructions):  # a line marker may stand in several places
        instruction.replace_ids(numbers)
        instruction.type, instruction.id = (numbers.get(each, each) for each in (instruction.type, instruction.id))
    module.bound = len(numbers) + 1


def _belongs_to(instruction: Instruction, imports: set[Id]) -> bool:
    return instruction.id in imports or (instruction.op in EXTENDED and instruction.operands[0] in imports)


def _is_reflection(instruction: Instruction) -> bool:
    if instruction.op == "OpExtension":
        return instruction.operands[0] in _REFLECTION_EXTENSIONS
    if instruction.op not in (*_STRING_DECORATIONS, "OpDecorateId"):
        return False
    decoration = instruction.operands[2 if instruction.op == "OpMemberDecorateString" else 1]
    return enumerant("Decoration", decoration) in _REFLECTION_DECORATIONS


def _remove(module: Module, is_unwanted: Callable[[Instruction], bool]) -> None:
    unwanted = set(filter(is_unwanted, module.instructions()))
    for instruction in list(module.instructions()):
        instruction.lines = tuple(line for line in instruction.lines if line not in unwanted)
    module.globals = without(module.globals, unwanted)
    for function in module.functions:
        function.trailer = without(function.trailer, unwanted)
        for block in function.blocks:
            block.remove(unwanted)
    module.forget({instruction.id for instruction in unwanted})
