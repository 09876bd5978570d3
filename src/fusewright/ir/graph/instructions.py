"""Instructions, computations and modules. They are compared by identity, and not changed once built."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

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

    __slots__ = ("instructions", "name", "parameters", "root")

    def __init__(self, name: str, instructions: Sequence[Instruction], root: Instruction) -> None:
        self.name = name
        self.instructions = tuple(instructions)
        self.root = root
        parameters = (instruction for instruction in instructions if instruction.opcode == "parameter")
        self.parameters = tuple(sorted(parameters, key=lambda parameter: parameter.attrs["number"]))

    def __repr__(self) -> str:
        return f"<computation {self.name}>"


class Devices(NamedTuple):
    """How many devices run a program, each with its own arguments."""

    replicas: int = 1
    partitions: int = 1
    place: Place | None = None  # where the text says so

    @property
    def size(self) -> int:
        return self.replicas * self.partitions


ONE_DEVICE = Devices()


class Module:
    """A program: its entry computation and all that it calls. `devices` is None unless it states them."""

    __slots__ = ("devices", "entry", "name")

    def __init__(self, name: str, entry: Computation, devices: Devices | None = None) -> None:
        self.devices = devices
        self.name = name
        self.entry = entry

    def computations(self) -> list[Computation]:
        """Every computation that the entry reaches, each before its callers."""
        ordered: list[Computation] = []
        seen = {self.entry}
        stack = [(self.entry, _callees(self.entry))]
        while stack:
            callee = next(stack[-1][1], None)
            if callee is None:
                ordered.append(stack.pop()[0])
            elif callee not in seen:
                seen.add(callee)
                stack.append((callee, _callees(callee)))
        return ordered

    def __str__(self) -> str:
        from fusewright.ir.graph.printer import print_module  # the printer needs this module's classes

        return print_module(self)

    def __repr__(self) -> str:
        return f"<module {self.name}>"


def _callees(computation: Computation) -> Iterator[Computation]:
    return (callee for instruction in computation.instructions for callee in instruction.called())
