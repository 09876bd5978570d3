"""Where a function's values are defined and used."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from fusewright.spirv.analysis.declarations import Declarations
from fusewright.spirv.module import Function, Id, Instruction

_LONGEST_TRACE = 100


class Values:
    def __init__(self, function: Function) -> None:
        self.definitions = {instruction.id: instruction for instruction in function.instructions() if instruction.id}
        self.block = {instruction: block for block in function.blocks for instruction in block.instructions}

    @cached_property
    def _users(self) -> dict[Id, list[Instruction]]:
        users = defaultdict(list)
        for instruction in self.block:
            for operand in dict.fromkeys(instruction.ids()):
                users[operand].append(instruction)
        return users

    def users(self, value: Id) -> list[Instruction]:
        return self._users.get(value, [])

    def can_replace(self, declarations: Declarations, value: Id, other: Id) -> bool:
        """Whether the module stays valid. A negative subscript may be computed, but may not be a constant."""
        is_negative = (declarations.integer(other) or 0) < 0
        return not (is_negative and any(user.op.endswith("AccessChain") for user in self.users(value)))

    def trace_part(self, declarations: Declarations, value: Id, path: list[int]) -> tuple[Id, list[int]]:
        """The same part of a composite, in the earliest value that holds it. With no path, that value is the part."""
        for _ in range(_LONGEST_TRACE):
            whole = (self.definitions.get(value) or declarations.operation(value)) if path else None
            if whole is None:
                break
            if whole.op == "OpCompositeConstruct" and len(whole.operands) == declarations.part_count(whole.type):
                value, path = whole.operands[path[0]], path[1:]
            elif whole.op == "OpCompositeInsert":
                part, rest, *place = whole.operands
                if path[: len(place)] == place:
                    value, path = part, path[len(place) :]
                elif place[: len(path)] != path:
                    value = rest
                else:
                    break
            else:
                break
        return value, path
