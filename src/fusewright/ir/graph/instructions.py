"""Instructions and computations. They are compared by identity, and not changed once built."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fusewright.errors import Place
from fusewright.ir.graph.shapes import Shape


class Instruction:
    """One operation.

    `attrs` has every attribute that the op table lists for the opcode, under its HLO name, with defaults filled in.
    A constant's array is `attrs["value"]`, and a parameter's position is `attrs["number"]`.
    `annotations` holds what changes no value: `control-predecessors` as instructions, and `sharding` and the like
    as they were spelt.
    """

    __slots__ = ("annotations", "attrs", "metadata", "name", "opcode", "operands", "place", "shape")

    def __init__(
        self,
        name: str,
        opcode: str,
        shape: Shape,
        operands: tuple[Instruction, ...],
        attrs: Mapping[str, Any],
        place: Place | None = None,
        metadata: Mapping[str, str | int] | None = None,
        annotations: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
        self.opcode = opcode
        self.shape = shape
        self.operands = operands
        self.attrs = attrs
        self.place = place
        self.metadata = metadata
        self.annotations = annotations

    def called(self) -> Iterator[Computation]:
        """The computations that the attributes name."""
        for value in self.attrs.values():
            if isinstance(value, Computation):
                yield value
            elif type(value) is tuple and value and isinstance(value[0], Computation):
                yield from value

    def __repr__(self) -> str:
        return f"<{self.name} = {self.shape} {self.opcode}>"


class Computation:
    """Instructions, each after its operands, of which one gives the result."""

    __slots__ = ("callees", "instructions", "name", "opcodes", "parameters", "root")

    def __init__(self, name: str, instructions: Sequence[Instruction], root: Instruction) -> None:
        self.name = name
        self.instructions = tuple(instructions)
        self.root = root
        self.opcodes = {instruction.opcode for instruction in instructions}  # so that a pass need not search for one
        parameters = (instruction for instruction in instructions if instruction.opcode == "parameter")
        self.parameters = tuple(sorted(parameters, key=lambda parameter: parameter.attrs["number"]))
        self.callees = tuple(callee for each in instructions if each.attrs for callee in each.called())

    def __repr__(self) -> str:
        return f"<computation {self.name}>"
