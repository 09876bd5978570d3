"""Where a function's values are defined and used."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from fusewright.spirv.module import Function, Id, Instruction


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
