"""What Khronos's grammar says of each opcode and enumeration, and the operands that an instruction expects."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from fusewright.spirv.module import Instruction


class Slot(NamedTuple):
    """A place for an operand. `kind` is an enumeration's name, a pair such as "id,id", or one of:

    id, integer (a word), string, number (as wide as its type), extended (a member of an imported set), opcode.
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


class Table:
    """Entries by name and by value. Of two names for one value, the first is the one that is printed."""

    def __init__(self, entries: Iterable[Entry], is_mask: bool = False) -> None:
        self.by_name = {entry.name: entry for entry in entries}
        self.by_value = {entry.value: entry for entry in reversed(self.by_name.values())}
        self.is_mask = is_mask

    def explain(self, value: int) -> list[Entry] | None:
        """The entry for a value, or for each bit of a mask; None if any is unknown."""
        parts = [1 << bit for bit in range(32) if value >> bit & 1] if self.is_mask and value else [value]
        return [self.by_value[part] for part in parts] if all(part in self.by_value for part in parts) else None


def _entry(row: str, family: str) -> Entry:
    name, value, *kinds = row.split()
    slots = [Slot(kind[:-1], kind[-1]) if kind[-1] in "?*" else Slot(kind) for kind in kinds]
    operands = tuple(slot for slot in slots if slot.kind not in ("type", "result"))
    return Entry(name, int(value), operands, "type" in kinds, "result" in kinds, family)


_SECTIONS: dict[str, list[str]] = json.loads(Path(__file__).with_name("grammar.json").read_text(encoding="utf-8"))


def _sections(category: str) -> dict[str, list[Entry]]:
    titles = [title.split()[1] for title in _SECTIONS if title.startswith(f"{category} ")]
    return {title: [_entry(row, title) for row in _SECTIONS[f"{category} {title}"]] for title in titles}


OPCODES = Table(entry for entries in _sections("opcodes").values() for entry in entries)
EXTENDED_SETS = {name: Table(entries) for name, entries in _sections("set").items()}
ENUMERATIONS = {
    name: Table(entries, category == "mask")
    for category in ("enum", "mask")
    for name, entries in _sections(category).items()
}
EXTENSIONS = frozenset(_SECTIONS["extensions"])


def family(op: str) -> str:
    """The grammar's class of an opcode, such as "Arithmetic"; empty if the opcode is unknown."""
    entry = OPCODES.by_name.get(op)
    return entry.family if entry else ""


def enumerant(kind: str, value: int) -> str:
    """The name of an enumerant, or its number if it is unknown."""
    entry = ENUMERATIONS[kind].by_value.get(value)
    return entry.name if entry else str(value)


class NumberType(NamedTuple):
    is_float: bool
    width: int
    signed: bool

    @property
    def words(self) -> int:
        return (self.width + 31) // 32


class Context:
    """What earlier instructions say about the operands of later ones: widths of numbers, and imported sets."""

    def __init__(self) -> None:
        self._numbers: dict[int, NumberType] = {}  # of types, and of the values that have them
        self._sets: dict[int, Table] = {}

    def note(self, instruction: Instruction) -> None:
        op, operands = instruction.op, instruction.operands
        if instruction.type in self._numbers:
            self._numbers[instruction.id] = self._numbers[instruction.type]
        elif op == "OpTypeInt" and 0 < operands[0] <= 64:
            self._numbers[instruction.id] = NumberType(False, operands[0], bool(operands[1]))
        elif op == "OpTypeFloat" and operands in ([16], [32], [64]):
            self._numbers[instruction.id] = NumberType(True, operands[0], True)
        elif op == "OpExtInstImport" and operands[0] in EXTENDED_SETS:
            self._sets[instruction.id] = EXTENDED_SETS[operands[0]]

    def number_type(self, type_id: int, operands: Sequence[int]) -> NumberType | None:
        """How a literal is spelt: by a constant's type, or, with no result type, by a switch's selector."""
        return self._numbers.get(type_id or operands[0])

    def table(self, kind: str, operands: Sequence[int]) -> Table | None:
        """The names that an operand may have; None if it is a plain number."""
        if kind == "extended":
            return self._sets.get(operands[0])
        return OPCODES if kind == "opcode" else ENUMERATIONS.get(kind)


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
