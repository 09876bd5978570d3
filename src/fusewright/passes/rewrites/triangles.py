"""Cholesky factors and triangular solves. Large matrices are halved, so that most of the work is in matrix products."""

from __future__ import annotations

import math

from fusewright.ir.graph.dtypes import F32, S32
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.tensors import Tensor, iota
from fusewright.passes.cost import rewrites as cost
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.repetition import repeat
from fusewright.passes.rewrites.rules import rule


@rule("cholesky")
def factor_by_columns(graph: Graph, op: Instruction) -> Tree | None:
    a, lower = _matrices(graph, op.operands[0]), op.attrs["lower"]
    factor = _factor(graph, a if lower else _adjoint(a), cost.triangle_block(a.dims[1]))
    exists = factor.equal(factor).reduce("and", True, 1, 2).reshape(-1, 1, 1)
    factor = exists.select(factor if lower else _adjoint(factor), math.nan)
    return factor.reshape(*op.shape.dims).convert(op.shape.dtype).node


@rule("triangular-solve")
def solve_by_rows(graph: Graph, op: Instruction) -> Tree | None:
    """x a = b is a' x' = b', and an upper triangle is a lower one with its rows and columns reversed."""
    a, b = (_matrices(graph, x) for x in op.operands)
    left, lower, transposition = op.attrs["left_side"], op.attrs["lower"], op.attrs["transpose_a"]
    if transposition == "ADJOINT":
        a = a.conjugate()
    if (transposition != "NO_TRANSPOSE") == left:
        a, lower = a.transposed_matrices(), not lower
    b = b if left else b.transposed_matrices()
    if not lower:
        a, b = a.reverse(1).reverse(2), b.reverse(1)
    x = _solve(graph, a, b, op.attrs["unit_diagonal"], cost.triangle_block(a.dims[1]))
    x = x if lower else x.reverse(1)
    return (x if left else x.transposed_matrices()).reshape(*op.shape.dims).convert(op.shape.dtype).node


def _matrices(graph: Graph, node: Instruction) -> Tensor:
    x = Tensor(graph, node)
    return x.convert(F32 if x.dtype.bits < 32 else x.dtype).reshape(-1, *x.dims[-2:])


def _adjoint(a: Tensor) -> Tensor:
    return a.transposed_matrices().conjugate()


def _lower_blocks(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    size, half = a.dims[1], a.dims[1] // 2
    top, bottom = a.slice(1, 0, half), a.slice(1, half, size)
    return top.slice(2, 0, half), bottom.slice(2, 0, half), bottom.slice(2, half, size)


def _solve(graph: Graph, a: Tensor, b: Tensor, unit_diagonal: bool, block: int) -> Tensor:
    """Solve a x = b, reading only the lower triangle of a."""
    size = a.dims[1]
    if size > block:
        first, below, second = _lower_blocks(a)
        top = _solve(graph, first, b.slice(1, 0, size // 2), unit_diagonal, block)
        rest = b.slice(1, size // 2, size) - below.dot(top, 2, 1, batch=1)
        return top.join(1, _solve(graph, second, rest, unit_diagonal, block))

    def substitute(index: Tensor, x: Tensor) -> list[Tensor]:
        row = a.at(1, index)
        known = (iota(graph, S32, row.dims, 1) < index).select(row, 0)
        rest = b.at(1, index) - known.dot(x, 1, 1, batch=1)
        return [x.put(1, index, rest if unit_diagonal else rest / row.at(1, index).reshape(-1, 1))]

    return repeat(graph, size, [b.like(0).spread(b.dims)], substitute)[0]


def _factor(graph: Graph, a: Tensor, block: int) -> Tensor:
    """The lower factor, from the lower triangle. It holds a NaN if the matrix is not positive definite."""
    size = a.dims[1]
    if size > block:
        first, below, second = _lower_blocks(a)
        first = _factor(graph, first, block)
        solved = _solve(graph, first, _adjoint(below), False, block)
        second = _factor(graph, second - solved.conjugate().dot(solved, 1, 1, batch=1), block)
        return first.pad(2, 0, size - size // 2).join(1, _adjoint(solved).join(2, second))

    def add_column(index: Tensor, columns: Tensor) -> list[Tensor]:
        rest = a.at(2, index) - columns.at(2, index).conjugate().dot(columns, 1, 1, batch=1)
        square = rest.at(1, index).op("real").reshape(-1, 1)
        pivot = (square > 0).select(square.op("sqrt"), math.nan).convert(a.dtype)
        row = iota(graph, S32, rest.dims, 1)
        return [columns.put(1, index, (row > index).select(rest / pivot, row.equal(index).select(pivot, 0)))]

    return repeat(graph, size, [a.like(0).spread(a.dims)], add_column)[0].transposed_matrices()
