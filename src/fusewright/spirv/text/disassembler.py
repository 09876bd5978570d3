"""A module to assembly text."""

from __future__ import annotations

from collections.abc import Iterator

from fusewright.spirv.binary import HEADER_WORDS, encode
from fusewright.spirv.grammar import OPCODES, WORD_TYPES, Context, Expected
from fusewright.spirv.module import UNKNOWN_OP, Id, Instruction, Module, Unknown, Unlisted
from fusewright.spirv.text.names import friendly_names
from fusewright.spirv.text.numbers import format_number

_OPCODE_COLUMN = 15
_COMMENT_COLUMN = 51
_RED, _GREEN, _YELLOW, _BLUE = 31, 32, 33, 34
_AS_NUMBERS = {"DebugBreak": "1"}  # spirv-as does not know these names

Word = tuple[str, int | None]  # with its colour


def disassemble(
    module: Module,
    *,
    raw_id: bool = False,
    header: bool = True,
    indent: bool = True,
    offsets: bool = False,
    color: bool = False,
) -> str:
    """The module's text. What the grammar does not know appears as raw words, such as `!0x00021234 !7`."""
    instructions = list(module.instructions())
    # A raw word may be an id, which would part from its definition if that had a name.
    named = not raw_id and all(instruction.is_understood for instruction in instructions)
    speller = _Speller(friendly_names(instructions) if named else {})
    lines = []
    if header:
        lines += [
            "; SPIR-V",
            f"; Version: {module.version[0]}.{module.version[1]}",
            f"; Generator: tool {module.generator >> 16}; {module.generator & 0xFFFF}",
            f"; Bound: {module.bound}",
            f"; Schema: {module.schema}",
        ]
    offset = 4 * HEADER_WORDS
    for instruction in instructions:
        result = speller.id(instruction.id) if instruction.id else ""
        margin = " " * (_OPCODE_COLUMN - len(result and f"{result} = ")) if indent else ""
        words: list[Word] = [(result, _BLUE), ("=", None)] if result else []
        words += speller.words(instruction)
        plain = margin + " ".join(text for text, _ in words)
        line = margin + " ".join(map(_paint, words)) if color else plain
        if offsets:
            line += f"{' ' * (_COMMENT_COLUMN - len(plain))} ; {offset:#010x}"
            offset += 4 * len(encode(instruction))
        lines.append(line)
        speller.context.note(instruction)
    return "".join(f"{line}\n" for line in lines)


def _paint(word: Word) -> str:
    text, colour = word
    return f"\x1b[{colour}m{text}\x1b[0m" if colour else text


class _Speller:
    def __init__(self, names: dict[Id, str]) -> None:
        self.names = names
        self.context = Context()

    def id(self, result: Id) -> str:
        return f"%{self.names[result]}" if result in self.names else repr(result)

    def words(self, instruction: Instruction) -> Iterator[Word]:
        operands, context = instruction.operands, self.context
        if instruction.op == UNKNOWN_OP:
            yield f"!{encode(instruction)[0]:#010x}", None
            yield from ((f"!{word}", _RED) for word in operands[1:])
            return
        yield instruction.op, None
        if instruction.type:
            yield self.id(instruction.type), _YELLOW
        expected = Expected(OPCODES.by_name[instruction.op])
        position, follows_raw_word = 0, False  # after one, an assembler reads only ids, strings and words
        while position < len(operands):
            kind, operand, size = expected.take(), operands[position], 1
            if kind == "id" and type(operand) is not Unknown:
                yield self.id(operand), _YELLOW
            elif isinstance(operand, str):
                yield '"' + operand.replace("\\", "\\\\").replace('"', '\\"') + '"', _GREEN
            elif kind is None or type(operand) in (Unknown, Unlisted):
                yield f"!{operand}", _RED
                follows_raw_word = True
            elif (table := context.table(kind, operands)) and (entries := table.explain(operand)):
                expected.follow(kind, entries)
                names = "|".join(entry.name for entry in entries).removeprefix("Op" if kind == "opcode" else "")
                yield f"!{operand}" if follows_raw_word else _AS_NUMBERS.get(names, names), None
            else:
                number = context.number_type(instruction.type, operands) if kind == "number" else WORD_TYPES.get(kind)
                if number and not follows_raw_word:
                    size = number.words
                    yield format_number(operands[position : position + size], number), _RED
                else:
                    yield str(operand), _RED
            position += size
