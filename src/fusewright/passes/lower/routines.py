"""A call of LAPACK on small matrices as a loop over its batch, which fuses and runs on any target."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from fusewright.ir import lapack
from fusewright.ir.graph.config import read_config
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.indexing import ZERO, Index, constant, linearize
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.kernel.library import matrices
from fusewright.ir.kernel.library.matrices import Matrix
from fusewright.ir.kernel.scalar import Scalar
from fusewright.passes.cost import fusion as cost
from fusewright.passes.lower.elements import Elements

Over = Callable[[Sequence[int]], AbstractContextManager[list[Index]]]


def write_routine(call: Instruction, elements: Elements, outputs: Sequence[Buffer], over: Over) -> list[Buffer]:
    """Gives the locals that it made."""
    routine = lapack.routine_of(call)
    assert routine
    writer = _Call(call, elements, outputs, over)
    with over(call.operands[0].shape.dims[:-2]) as writer.position:
        _ROUTINES[routine[1:]](writer)
    return writer.locals


class _Call:
    """Reads and writes the arrays of one call in the batch. Its matrices lie column by column."""

    def __init__(self, call: Instruction, elements: Elements, outputs: Sequence[Buffer], over: Over) -> None:
        self.operands, self.over = call.operands, over
        self.position: list[Index] = []
        self.locals: list[Buffer] = []
        self._call, self._elements, self._builder, self._outputs = call, elements, elements.builder, outputs
        self._dims = call.operands[0].shape.dims[-2:]
        self._is_copied = cost.copies_matrices(call.operands[0].shape)

    def letter(self, name: str) -> str:
        setting = read_config(self._call.attrs["backend_config"])[name]
        assert isinstance(setting, int)
        return chr(setting)

    def read(self, number: int, *place: Index | int) -> Scalar:
        position = [*self.position, *(ZERO + index for index in place)]
        return Scalar(self._builder, *self._elements.at(self.operands[number], position))

    def write(self, number: int, value: Scalar, *place: Index | int) -> None:
        position = [*self.position, *(ZERO + index for index in place)]
        offset = linearize(position, self._call.shape.elements[number].dims)
        self._builder.store(self._outputs[number], offset, value.value)

    def matrix(self) -> Matrix:
        columns, rows = self._dims
        if not self._is_copied:
            return [[self.read(0, column, row) for column in range(columns)] for row in range(rows)]
        local = self._new_local()
        with self.over(self._dims) as place:
            self._builder.store(local, linearize(place, self._dims), self.read(0, *place).value)
        flat = [Scalar(self._builder, self._builder.load(local, constant(n))) for n in range(local.size)]
        return [flat[row::rows] for row in range(rows)]

    def write_matrix(self, a: Matrix) -> None:
        flat = [value for column in _turned(a) for value in column]
        if not self._is_copied:
            for n, value in enumerate(flat):
                self.write(0, value, *divmod(n, len(a)))
            return
        local = self._new_local()
        for n, value in enumerate(flat):
            self._builder.store(local, constant(n), value.value)
        with self.over(self._dims) as place:
            self.write(0, Scalar(self._builder, self._builder.load(local, linearize(place, self._dims))), *place)

    def _new_local(self) -> Buffer:
        self.locals.append(Buffer(self._outputs[0].dtype, self._dims[0] * self._dims[1]))
        return self.locals[-1]


def _turned(a: Matrix) -> Matrix:
    return [list(column) for column in zip(*a)]


def _cholesky(call: _Call) -> None:
    is_lower = call.letter("uplo") == "L"
    a = call.matrix() if is_lower else _turned(call.matrix())
    call.write(1, matrices.cholesky(a))
    call.write_matrix(a if is_lower else _turned(a))


def _lu(call: _Call) -> None:
    a = call.matrix()
    pivots, info = matrices.lu(a)
    for n, pivot in enumerate(pivots):
        call.write(1, pivot, n)
    call.write(2, info)
    call.write_matrix(a)


def _qr(call: _Call) -> None:
    a = call.matrix()
    for n, scale in enumerate(matrices.householder(a)):
        call.write(1, scale, n)
    call.write_matrix(a)


def _form_q(call: _Call) -> None:
    a = call.matrix()
    matrices.form_q(a, [call.read(1, n) for n in range(call.operands[1].shape.dims[-1])])
    call.write_matrix(a)


def _solve(call: _Call) -> None:
    """x a = b is a' x' = b'. Each column of the one, or row of the other, is solved for apart."""
    is_left = call.letter("side") == "L"
    is_turned = (call.letter("trans_x") != "N") == is_left
    a = _turned(call.matrix()) if is_turned else call.matrix()
    with call.over([call.operands[1].shape.dims[-2 if is_left else -1]]) as (number,):
        places = [(number, constant(n)) if is_left else (constant(n), number) for n in range(len(a))]
        b = [call.read(1, *place) for place in places]
        x = matrices.substitute(a, b, (call.letter("uplo") == "L") != is_turned, call.letter("diag") == "U")
        for place, value in zip(places, x):
            call.write(0, value, *place)


_ROUTINES = {"potrf": _cholesky, "getrf": _lu, "trsm": _solve, "geqrf": _qr, "orgqr": _form_q}
