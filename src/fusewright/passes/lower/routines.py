"""A call of LAPACK on small matrices as a loop over its batch, which fuses and runs on any target."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from fusewright.ir import lapack
from fusewright.ir.graph.config import read_config
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.indexing import Index, constant, linearize
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.kernel.library import matrices
from fusewright.ir.kernel.library.matrices import Matrix
from fusewright.ir.kernel.scalar import Scalar
from fusewright.passes.lower.elements import Elements

Over = Callable[[Sequence[int]], AbstractContextManager[list[Index]]]


def write_routine(call: Instruction, elements: Elements, outputs: Sequence[Buffer], over: Over) -> None:
    routine = lapack.routine_of(call)
    assert routine
    batch = lapack.plan_of(call).batch
    if routine.endswith("trsm"):
        _solve(_Call(call, elements, outputs), batch, over)
        return
    with over(batch) as position:
        _FACTORISATIONS[routine[1:]](_Call(call, elements, outputs), position)


class _Call:
    """Its matrices lie column by column."""

    def __init__(self, call: Instruction, elements: Elements, outputs: Sequence[Buffer]) -> None:
        self.operands = call.operands
        self._call, self._elements, self._outputs = call, elements, outputs

    def letter(self, name: str) -> str:
        setting = read_config(self._call.attrs["backend_config"])[name]
        assert isinstance(setting, int)
        return chr(setting)

    def read(self, number: int, *position: Index) -> Scalar:
        return Scalar(self._elements.builder, *self._elements.at(self.operands[number], position))

    def vector(self, number: int, *position: Index) -> list[Scalar]:
        return [self.read(number, *position, constant(n)) for n in range(self.operands[number].shape.dims[-1])]

    def matrix(self, position: Sequence[Index]) -> Matrix:
        return _turned([self.vector(0, *position, constant(n)) for n in range(self.operands[0].shape.dims[-2])])

    def write(self, number: int, position: Sequence[Index], value: Scalar) -> None:
        offset = linearize(position, self._call.shape.elements[number].dims)
        self._elements.builder.store(self._outputs[number], offset, value.value)

    def write_vector(self, number: int, position: Sequence[Index], values: Sequence[Scalar]) -> None:
        for n, value in enumerate(values):
            self.write(number, [*position, constant(n)], value)

    def write_matrix(self, position: Sequence[Index], a: Matrix) -> None:
        for n, column in enumerate(_turned(a)):
            self.write_vector(0, [*position, constant(n)], column)


def _turned(a: Matrix) -> Matrix:
    return [list(column) for column in zip(*a)]


def _cholesky(call: _Call, position: list[Index]) -> None:
    is_lower = call.letter("uplo") == "L"
    a = call.matrix(position) if is_lower else _turned(call.matrix(position))
    call.write(1, position, matrices.cholesky(a))
    call.write_matrix(position, a if is_lower else _turned(a))


def _lu(call: _Call, position: list[Index]) -> None:
    a = call.matrix(position)
    pivots, info = matrices.lu(a)
    call.write_matrix(position, a)
    call.write_vector(1, position, pivots)
    call.write(2, position, info)


def _qr(call: _Call, position: list[Index]) -> None:
    a = call.matrix(position)
    call.write_vector(1, position, matrices.householder(a))
    call.write_matrix(position, a)


def _form_q(call: _Call, position: list[Index]) -> None:
    a = call.matrix(position)
    matrices.form_q(a, call.vector(1, *position))
    call.write_matrix(position, a)


def _solve(call: _Call, batch: Sequence[int], over: Over) -> None:
    """x a = b is a' x' = b'. Each column of the one, or row of the other, is solved for apart."""
    is_left = call.letter("side") == "L"
    is_turned = (call.letter("trans_x") != "N") == is_left
    columns, rows = call.operands[1].shape.dims[-2:]
    size, count = (rows, columns) if is_left else (columns, rows)
    with over([*batch, count]) as (*position, number):
        a = _turned(call.matrix(position)) if is_turned else call.matrix(position)
        places = [[*position, *((number, constant(n)) if is_left else (constant(n), number))] for n in range(size)]
        b = [call.read(1, *place) for place in places]
        x = matrices.substitute(a, b, (call.letter("uplo") == "L") != is_turned, call.letter("diag") == "U")
        for place, value in zip(places, x):
            call.write(0, place, value)


_FACTORISATIONS = {"potrf": _cholesky, "getrf": _lu, "geqrf": _qr, "orgqr": _form_q}
