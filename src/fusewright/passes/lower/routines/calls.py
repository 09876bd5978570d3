"""What a routine is written with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from fusewright.ir.graph.config import read_config
from fusewright.ir.graph.dtypes import S32
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.indexing import ZERO, Index, constant, linearize
from fusewright.ir.kernel.ir import Buffer, Value
from fusewright.ir.kernel.library.complex_numbers import Complex
from fusewright.ir.kernel.scalar import Scalar
from fusewright.passes.cost import routines as cost
from fusewright.passes.lower.elements import Elements, part_offsets, parts
from fusewright.passes.schedule.serial import fold

Over = Callable[[Sequence[int]], AbstractContextManager[list[Index]]]
Element = Any  # a Scalar, or a Complex in the routines that take those


class Call:
    """Reads and writes the arrays of one call in the batch. Its matrices lie column by column."""

    def __init__(self, call: Instruction, elements: Elements, outputs: Sequence[Buffer], over: Over) -> None:
        self.operands, self.over = call.operands, over
        self.position: list[Index] = []
        self.locals: list[Buffer] = []
        self._call, self._elements, self.builder, self._outputs = call, elements, elements.builder, outputs
        self._dims, self._dtype = call.operands[0].shape.dims[-2:], call.operands[0].shape.dtype
        self._is_copied = cost.copies_matrices(call)

    def setting(self, name: str) -> int:
        setting = read_config(self._call.attrs["backend_config"])[name]
        assert isinstance(setting, int)
        return setting

    def letter(self, name: str) -> str:
        return chr(self.setting(name))

    def number(self, index: Index) -> Scalar:
        return Scalar(self.builder, self.builder.index_value(index, S32))

    def load(self, local: Buffer, index: Index) -> Element:
        return self._element([self.builder.load(local, place) for place in part_offsets(index, self._dtype)])

    def read(self, number: int, *place: Index | int) -> Element:
        position = [*self.position, *(ZERO + index for index in place)]
        return self._element(self._elements.at(self.operands[number], position))

    def write(self, number: int, value: Element, *place: Index | int) -> None:
        position = [*self.position, *(ZERO + index for index in place)]
        self._store(self._outputs[number], linearize(position, self._call.shape.elements[number].dims), value)

    def matrix(self) -> list[list[Element]]:
        columns, rows = self._dims
        if not self._is_copied:
            return [[self.read(0, column, row) for column in range(columns)] for row in range(rows)]
        local = self.new_local(columns * rows * parts(self._dtype))
        with self.over(self._dims) as place:
            self._store(local, linearize(place, self._dims), self.read(0, *place))
        flat = [self.load(local, constant(n)) for n in range(columns * rows)]
        return [flat[row::rows] for row in range(rows)]

    def write_matrix(self, a: list[list[Element]]) -> None:
        flat = [value for column in zip(*a) for value in column]
        if not self._is_copied:
            for n, value in enumerate(flat):
                self.write(0, value, *divmod(n, len(a)))
            return
        local = self.new_local(len(flat) * parts(self._dtype))
        for n, value in enumerate(flat):
            self._store(local, constant(n), value)
        with self.over(self._dims) as place:
            self.write(0, self.load(local, linearize(place, self._dims)), *place)

    def fold(self, count: int, state: list[Scalar], step: Callable[..., list[Scalar]]) -> list[Scalar]:
        """After so many trips of `state = step(trip, *state)`."""

        def trip(number: Index, values: list[Value]) -> list[Value]:
            return [x.value for x in step(number, *(Scalar(self.builder, value) for value in values))]

        return [Scalar(self.builder, value) for value in fold(self.builder, count, [x.value for x in state], trip, 1)]

    def new_local(self, size: int) -> Buffer:
        self.locals.append(Buffer(self._outputs[0].dtype, size))
        return self.locals[-1]

    def _element(self, values: Sequence[Value]) -> Element:
        first, *rest = (Scalar(self.builder, value) for value in values)
        return Complex(first, *rest) if rest else first

    def _store(self, buffer: Buffer, offset: Index, x: Element) -> None:
        own = [x.real, x.imag] if isinstance(x, Complex) else [x]
        for n, part in enumerate(own):
            self.builder.store(buffer, offset * len(own) + n, part.value)
