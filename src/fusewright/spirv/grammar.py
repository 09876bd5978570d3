"""What Khronos's grammar says of each opcode and enumeration, and the operands that an instruction expects."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from fusewright.spirv.module import Instruction
from fusewright.spirv.opcodes import EXTENDED


class Slot(NamedTuple):
    """A place for an operand. `kind` is an enumeration's name, a pair such as "id,id", or one of:

    id, integer or float (a word), string, number (as wide as its type), extended (a member of an imported set), opcode.
    """

    kind: str
    quantifier: str = ""  # "?" if optional, "*" if repeated


class Entry(NamedTuple):
    """An opcode, an enumerant or an extended instruction, with the operands that follow it."""

    name: str
    value: int
    slots: tuple[Slot, ...]
    has_type: bool
    has_result: bool
    family: str

    @property
    def is_extension(self) -> bool:
        return self.value >= 4096  # the numbers below are the core's


class Table:
    """Entries by name and by value, from the rows of each family. They are parsed when first needed."""

    def __init__(self, rows: Mapping[str, list[str]], is_mask: bool = False) -> None:
        self._rows = rows
        self.is_mask = is_mask

    @cached_property
    def by_name(self) -> dict[str, Entry]:
        """Under their aliases too."""
        entries = {}
        for title, rows in self._rows.items():
            for row in rows:
                spellings, value, *kinds = row.split()
                names = spellings.split("|")
                slots = tuple(_slot(kind) for kind in kinds if kind not in ("type", "result"))
                entry = Entry(names[0], int(value), slots, "type" in kinds, "result" in kinds, title)
                for name in names:
                    entries[name] = entry
        return entries

    @cached_property
    def by_value(self) -> dict[int, Entry]:
        return {entry.value: entry for entry in reversed(self.by_name.values())}

    @cached_property
    def takes_operands(self) -> bool:
        """If not, even a value that it lacks leaves no doubt about the words that follow."""
        return any(entry.slots for entry in self.by_name.values())

    def explain(self, value: int) -> list[Entry] | None:
        """The entry for a value, or for each bit of a mask; None if any is unknown."""
        parts = [1 << bit for bit in range(32) if value >> bit & 1] if self.is_mask and value else [value]
        return [self.by_value[part] for part in parts] if all(part in self.by_value for part in parts) else None


@cache
def _slot(kind: str) -> Slot:
    return Slot(kind[:-1], kind[-1]) if kind[-1] in "?*" else Slot(kind)


_SECTIONS: dict[str, list[str]] = json.loads(Path(__file__).with_name("grammar.json").read_bytes())


def _sections(category: str) -> dict[str, list[str]]:
    return {title.split()[1]: rows for title, rows in _SECTIONS.items() if title.startswith(f"{category} ")}


OPCODES = Table(_sections("opcodes"))
EXTENDED_SETS = {name: Table({name: rows}) for name, rows in _sections("set").items()}
ENUMERATIONS = {
    name: Table({name: rows}, category == "mask")
    for category in ("enum", "mask")
    for name, rows in _sections(category).items()
}
EXTENSIONS = frozenset(_SECTIONS["extensions"])
DEBUG_SETS = ("NonSemantic.Shader.DebugInfo.", "OpenCL.DebugInfo.100", "DebugInfo")
_NO_MEMBERS = Table({})


class Import(NamedTuple):
    """An imported set of extended instructions. `name` lacks the version, if all versions share one table."""

    name: str
    members: Table

    @classmethod
    def of(cls, name: str) -> Import:
        stem = name.rstrip("0123456789")
        name = stem if stem in EXTENDED_SETS and stem.endswith(".") else name
        return cls(name, EXTENDED_SETS.get(name, _NO_MEMBERS))

    @property
    def is_semantic(self) -> bool:
        """If not, its instructions change no result, and all their operands are ids."""
        return not self.name.startswith("NonSemantic.")

    def member(self, number: int) -> str:
        entry = self.members.by_value.get(number)
        return entry.name if entry else ""


def family(op: str) -> str:
    """The grammar's class of an opcode, such as "Arithmetic"; empty if the opcode is unknown."""
    entry = OPCODES.by_name.get(op)
    return entry.family if entry else ""


def enumerant(kind: str, value: int) -> str:
    """The name of an enumerant, or its number if it is unknown."""
    entry = ENUMERATIONS[kind].by_value.get(value)
    return entry.name if entry else str(value)


class NumberType(NamedTuple):
    width: int
    signed: bool = True
    fraction_bits: int = 0  # of a float
    has_infinity: bool = True

    @property
    def words(self) -> int:
        return (self.width + 31) // 32


WORD_TYPES = {"integer": NumberType(32, signed=False), "float": NumberType(32, fraction_bits=23)}
_FLOAT_TYPES = {
    (16,): NumberType(16, fraction_bits=10),
    (32,): NumberType(32, fraction_bits=23),
    (64,): NumberType(64, fraction_bits=52),
    (16, "BFloat16KHR"): NumberType(16, fraction_bits=7),
    (8, "Float8E4M3EXT"): NumberType(8, fraction_bits=3, has_infinity=False),
    (8, "Float8E5M2EXT"): NumberType(8, fraction_bits=2),
}


class Context:
    """What earlier instructions say about the operands of later ones: widths of numbers, and imported sets."""

    def __init__(self) -> None:
        self._numbers: dict[int, NumberType] = {}  # of types, and of the values that have them
        self.imports: dict[int, Import] = {}

    def note(self, instruction: Instruction) -> None:
        op, operands = instruction.op, instruction.operands
        if instruction.type in self._numbers:
            self._numbers[instruction.id] = self._numbers[instruction.type]
        elif op == "OpTypeInt" and 0 < operands[0] <= 64:
            self._numbers[instruction.id] = NumberType(operands[0], bool(operands[1]))
        elif op == "OpTypeFloat":
            if number := _FLOAT_TYPES.get((operands[0], *(enumerant("FPEncoding", each) for each in operands[1:]))):
                self._numbers[instruction.id] = number
        elif op == "OpExtInstImport":
            self.imports[instruction.id] = Import.of(operands[0])

    def number_type(self, type_id: int, operands: Sequence[int]) -> NumberType | None:
        """How a literal is spelt: by a constant's type, or, with no result type, by a switch's selector."""
        return self._numbers.get(type_id or operands[0])

    def table(self, kind: str, operands: Sequence[int]) -> Table | None:
        """The names that an operand may have; None if it is a plain number."""
        if kind == "extended":
            imported = self.imports.get(operands[0])
            return imported.members if imported else None
        return OPCODES if kind == "opcode" else ENUMERATIONS.get(kind)

    def takes_any_number(self, kind: str, operands: Sequence[int]) -> bool:
        """Whether an operand picks from a non-semantic set, whose members need not be known."""
        return kind == "extended" and not self.imports[operands[0]].is_semantic

    def debug_member(self, instruction: Instruction) -> str:
        """The name of an instruction of debug information; empty for any other instruction."""
        imported = self.imports.get(instruction.operands[0]) if instruction.op in EXTENDED else None
        return imported.member(instruction.operands[1]) if imported and imported.name in DEBUG_SETS else ""


class Expected:
    """The operands still to come in one instruction. The reader, assembler and disassembler all follow it."""

    __slots__ = ("_stack",)

    def __init__(self, opcode: Entry) -> None:
        self._stack = list(opcode.slots[::-1])

    def take(self) -> str | None:
        """The kind of the next operand; None if there can be no more."""
        if not self._stack:
            return None
        kind, quantifier = self._stack[-1]
        if quantifier != "*":
            self._stack.pop()
        if "," in kind:
            kind, second = kind.split(",")
            self._stack.append(Slot(second))
        return kind

    def follow(self, kind: str, entries: Sequence[Entry]) -> None:
        """Expect the operands that belong to the entries just seen."""
        if kind == "extended":
            self._stack.clear()
        self._stack += [slot for entry in entries for slot in entry.slots][::-1]

    @property
    def missing(self) -> str | None:
        """The kind of the next operand, if the instruction cannot end here."""
        return self._stack[-1].kind if self._stack and not self._stack[-1].quantifier else None
