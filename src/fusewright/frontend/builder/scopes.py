"""A computation while it is written."""

from __future__ import annotations

import itertools
from typing import Any

from fusewright.errors import Error
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops import infer
from fusewright.ir.graph.queries import live
from fusewright.ir.graph.shapes import Shape


class Scope:
    """A value from a scope around this one is captured: it becomes one more parameter."""

    def __init__(self, name: str, outer: Scope | None = None) -> None:
        self.name = name
        self.outer = outer
        self.depth: int = outer.depth + 1 if outer else 0
        self.captures: dict[Instruction, Instruction] = {}  # from the instructions of `outer` to their parameters
        self.token: Instruction | None = None  # of the last feed
        self.parameter_count = 0
        self.instructions: list[Instruction] = []
        self._numbers: itertools.count[int] = outer._numbers if outer else itertools.count()

    def add(self, opcode: str, *operands: Instruction, shape: Shape | None = None, **attrs: Any) -> Instruction:
        shape, attrs = infer(opcode, [operand.shape for operand in operands], attrs, shape)
        self.instructions.append(Instruction(f"{opcode}.{next(self._numbers)}", opcode, shape, operands, attrs))
        return self.instructions[-1]

    def parameter(self, shape: Shape, name: str | None = None) -> Instruction:
        parameter = self.add("parameter", shape=shape, number=self.parameter_count)
        parameter.name = name or parameter.name
        self.parameter_count += 1
        return parameter

    def elements(self, whole: Instruction) -> list[Instruction]:
        return [self.add("get-tuple-element", whole, index=n) for n in range(len(whole.shape.elements))]

    def reach(self, instruction: Instruction, home: Scope) -> Instruction:
        """What stands here for an instruction of this scope or of one around it."""
        if home is self:
            return instruction
        if self.outer is None:
            raise Error(f"'{instruction.name}' was made inside the function '{home.name}', and exists only there")
        outside = self.outer.reach(instruction, home)
        if outside.opcode == "constant" and not outside.shape.dims:
            return self.add("constant", shape=outside.shape, **outside.attrs)
        if outside not in self.captures:
            self.captures[outside] = self.parameter(outside.shape, outside.name)
        return self.captures[outside]

    def finish(self, root: Instruction) -> Computation:
        # `live` does not look inside a call, which may feed.
        calls = [each for each in self.instructions if any(each.called())]
        return Computation(self.name, live(self.instructions, [root, *calls]), root)
