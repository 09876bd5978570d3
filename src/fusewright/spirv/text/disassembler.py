"""A module to assembly text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from fusewright.spirv.binary import encode
from fusewright.spirv.grammar import OPCODES, Context, Expected
from fusewright.spirv.module import UNKNOWN_OP, Id, Instruction, Module, Unknown
from fusewright.spirv.text.names import friendly_names
from fusewright.spirv.text.numbers import format_number

_OPCODE_COLUMN = 15


def disassemble(module: Module, *, raw_id: bool = False, header: bool = True) -> str:
    """The module's text. What the grammar does not know appears as raw words, such as `!0x00021234 !7`."""
    instructions = list(module.instructions())
    # A raw word may be an id, which would part from its definition if that had a name.
    named = not raw_id and all(instruction.is_understood for instruction in instructions)
    names = friendly_names(instructions) if named else {}
    lines = []
    if header:
        lines += [
            "; SPIR-V",
            f"; Version: {module.version[0]}.{module.version[1]}",
            f"; Generator: tool {module.generator >> 16}; {module.generator & 0xFFFF}",
            f"; Bound: {module.bound}",
            f"; Schema: {module.schema}",
        ]
    context = Context()
    for instruction in instructions:
        result = f"{_spell(instruction.id, names)} = " if instruction.id else ""
        lines.append(result.rjust(_OPCODE_COLUMN) + " ".join(_tokens(instruction, context, names)))
        context.note(instruction)
    return "".join(f"{line}\n" for line in lines)


def _spell(result: Id, names: Mapping[Id, str]) -> str:
    return f"%{names[result]}" if result in names else repr(result)


def _tokens(instruction: Instruction, context: Context, names: Mapping[Id, str]) -> Iterator[str]:
    operands = instruction.operands
    if instruction.op == UNKNOWN_OP:
        yield f"!{encode(instruction)[0]:#010x}"
        yield from (f"!{word}" for word in operands[1:])
        return
    yield instruction.op
    if instruction.type:
        yield _spell(instruction.type, names)
    expected = Expected(OPCODES.by_name[instruction.op])
    position = 0
    while position < len(operands):
        kind, operand, size = expected.take(), operands[position], 1
        if kind is None or type(operand) is Unknown:
            yield f"!{operand}"
        elif kind == "id":
            yield _spell(operand, names)
        elif kind == "string":
            yield '"' + operand.replace("\\", "\\\\").replace('"', '\\"') + '"'
        elif kind == "number" and (number := context.number_type(instruction.type, operands)):
            size = number.words
            yield format_number(operands[position : position + size], number)
        elif (table := context.table(kind, operands)) and (entries := table.explain(operand)):
            expected.follow(kind, entries)
            yield "|".join(entry.name for entry in entries).removeprefix("Op" if kind == "opcode" else "")
        else:
            yield str(operand)
        position += size
