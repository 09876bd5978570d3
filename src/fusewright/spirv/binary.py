"""Modules from bytes and to bytes. Writing what was read gives the same bytes."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from fusewright.errors import Place
from fusewright.spirv.grammar import ENUMERATIONS, OPCODES, Context, Entry, Expected
from fusewright.spirv.module import NO_ID, UNKNOWN_OP, Block, Function, Id, Instruction, Module, Unknown, Unlisted
from fusewright.spirv.opcodes import DEBUG_MARKERS, LINES, TERMINATORS

MAGIC = 0x07230203
HEADER_WORDS = 5
MAX_INSTRUCTION_WORDS = 0xFFFF


def read(data: bytes, name: str = "<binary>") -> Module:
    """Decode a module in either byte order. It is not validated."""
    module = Module(name=name, big_endian=data[:4] == MAGIC.to_bytes(4, "big"))
    if not data:
        raise module.error("the file is empty", 0)
    if len(data) >= 4 and not module.big_endian and data[:4] != MAGIC.to_bytes(4, "little"):
        raise module.error(f"not a SPIR-V binary: it starts with {data[:4]!r}, not the magic number {MAGIC:#010x}", 0)
    count = len(data) // 4
    if len(data) % 4:
        raise module.error(f"truncated in the middle of a word: {len(data)} bytes is not a multiple of 4", count)
    if count < HEADER_WORDS:
        raise module.error(f"truncated in the header, which takes {HEADER_WORDS} words", count)
    words = struct.unpack(f"{'>' if module.big_endian else '<'}{count}I", data)
    _, version, module.generator, module.bound, module.schema = words[:HEADER_WORDS]
    if version not in range(0x10000, 0x10700, 0x100):
        raise module.error(f"the version word {version:#010x} is none of SPIR-V 1.0 to 1.6", 1)
    module.version = (1, version >> 8 & 0xFF)

    decoder = Decoder(module)
    offset = HEADER_WORDS
    while offset < count:
        length = max(words[offset] >> 16, 1)
        decoder.add(words[offset : offset + length], offset)
        offset += length
    return decoder.finish()


def write(module: Module) -> bytes:
    major, minor = module.version
    words = [MAGIC, major << 16 | minor << 8, module.generator, module.bound, module.schema]
    for instruction in module.instructions():
        encoded = encode(instruction)
        if len(encoded) > MAX_INSTRUCTION_WORDS:
            raise module.error(f"{instruction} takes more than {MAX_INSTRUCTION_WORDS} words", instruction.origin)
        words += encoded
    return struct.pack(f"{'>' if module.big_endian else '<'}{len(words)}I", *words)


def encode(instruction: Instruction) -> list[int]:
    words: list[int] = [] if instruction.op == UNKNOWN_OP else [OPCODES.by_name[instruction.op].value]
    words += filter(None, (instruction.type, instruction.id))
    for operand in instruction.operands:
        if isinstance(operand, str):
            words += string_words(operand)
        else:
            words.append(operand)
    words[0] |= len(words) << 16
    return words


def string_words(text: str) -> tuple[int, ...]:
    data = text.encode("utf-8", "surrogateescape")
    count = len(data) // 4 + 1
    return struct.unpack(f"<{count}I", data.ljust(4 * count, b"\0"))


class Decoder:
    """Turns the words of one instruction after another into a module's functions and blocks."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.context = Context()
        self._destination = module.globals
        self._function: Function | None = None
        self._lines: list[Instruction] = []

    def add(self, words: Sequence[int], origin: Place | int) -> None:
        length, opcode = words[0] >> 16, OPCODES.by_value.get(words[0] & 0xFFFF)
        if length != len(words):
            what = opcode.name if opcode else f"opcode {words[0] & 0xFFFF}"
            if length == 0:
                raise self.module.error(f"{what} has a word count of 0", origin)
            lead = "truncated: " if length > len(words) else ""
            raise self.module.error(f"{lead}{what} takes {length} words, but there are {len(words)}", origin)
        if opcode:
            instruction = self._decode(opcode, words, origin)
            self.context.note(instruction)
        else:
            instruction = Instruction(UNKNOWN_OP, [*map(Unknown, (words[0] & 0xFFFF, *words[1:]))], origin=origin)
        self._place(instruction)

    def finish(self) -> Module:
        if self._function:
            cause = f"truncated: function {self._function.id} has no OpFunctionEnd"
            raise self.module.error(cause, self._function.definition.origin)
        self._destination += self._lines
        return self.module

    def _decode(self, opcode: Entry, words: Sequence[int], origin: Place | int) -> Instruction:
        position = 1 + opcode.has_type + opcode.has_result
        if len(words) < position or 0 in words[1:position]:
            raise self.module.error(f"{opcode.name} lacks its result id or result type", origin)
        type_id = Id(words[1]) if opcode.has_type else NO_ID
        operands: list[Any] = []
        result = Id(words[position - 1]) if opcode.has_result else NO_ID
        instruction = Instruction(opcode.name, operands, type_id, result, origin=origin)
        expected = Expected(opcode)
        while position < len(words):
            kind, word, size = expected.take(), words[position], 1
            if kind == "id":
                operands.append(Id(word))
            elif kind is None:
                break
            elif kind == "string":
                operands.append(self._string(instruction, words[position:]))
                size = len(string_words(operands[-1]))
            elif kind == "number":
                number = self.context.number_type(type_id, operands)
                if number is None:
                    break
                size = number.words
                if position + size > len(words):
                    raise self.module.error(f"{instruction} ends inside a {number.width}-bit number", origin)
                operands += words[position : position + size]
            else:
                if table := self.context.table(kind, operands):
                    if (entries := table.explain(word)) is not None:
                        expected.follow(kind, entries)
                    elif kind in ENUMERATIONS and not table.takes_operands:
                        word = Unlisted(word)
                    elif not self.context.takes_any_number(kind, operands):
                        break
                operands.append(word)
            position += size
        if position < len(words):
            operands += map(Unknown, words[position:])
        elif expected.missing:
            raise self.module.error(f"{instruction} ends where an operand ({expected.missing}) is expected", origin)
        return instruction

    def _string(self, instruction: Instruction, words: Sequence[int]) -> str:
        data = struct.pack(f"<{len(words)}I", *words)
        end = data.find(0)
        if end < 0 or any(data[end : end // 4 * 4 + 4]):
            raise self.module.error(f"a string of {instruction} does not end in zero bytes", instruction.origin)
        return data[:end].decode("utf-8", "surrogateescape")

    def _is_marker(self, instruction: Instruction, function: Function) -> bool:
        """Whether it is debug information about what follows it. DXC also leaves some between blocks."""
        member, last = self.context.debug_member(instruction), self._destination[-1:]
        is_between = not function.blocks or any(each.op in TERMINATORS for each in last)
        return member in DEBUG_MARKERS or (bool(member) and is_between)

    def _place(self, instruction: Instruction) -> None:
        op, function = instruction.op, self._function
        if op in LINES or (function and self._is_marker(instruction, function)):
            self._lines.append(instruction)
            return
        if self._lines:
            instruction.lines, self._lines = tuple(self._lines), []
        if op == "OpFunction":
            if function:
                cause = f"{instruction} begins before the OpFunctionEnd of function {function.id}"
                raise self.module.error(cause, instruction.origin)
            self._function = Function(instruction)
            self.module.functions.append(self._function)
            self._destination = self._function.parameters
        elif op == "OpLabel" and function:
            function.blocks.append(Block(instruction))
            self._destination = function.blocks[-1].instructions
        elif op == "OpFunctionEnd" and function:
            function.end, self._function, self._destination = instruction, None, function.trailer
        else:
            self._destination.append(instruction)
