"""LAPACK's unblocked routines, written out element by element and free of branches. Most take only real matrices.

A matrix is a list of rows, and is changed in place. Pivots, signs and `info` are LAPACK's.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from fusewright.ir.graph.dtypes import F32, S32, U32, U64
from fusewright.ir.kernel.ir import const
from fusewright.ir.kernel.library.complex_numbers import Complex, choose
from fusewright.ir.kernel.scalar import Scalar

Matrix = list[list[Scalar]]
Number = TypeVar("Number", Scalar, Complex)


def cholesky(a: Matrix) -> Scalar:
    """`potrf`: the lower triangle becomes the factor. Gives the first pivot that is not positive, counted from 1."""
    failures = []
    for k, row in enumerate(a):
        square = _less_products(row[k], row[:k], row[:k])
        failures.append(square <= 0)
        row[k] = square.op("sqrt")
        for below in a[k + 1 :]:
            below[k] = _less_products(below[k], below[:k], row[:k]) / row[k]
    return _first(failures)


def lu(a: list[list[Number]]) -> tuple[list[Scalar], Scalar]:
    """`getrf`: gives the row that each was exchanged with, and the first pivot that is zero, both counted from 1."""
    pivots, failures = [], []
    for k in range(min(len(a), len(a[0]))):
        largest = _size(a[k][k])
        pivot = integer(largest, k + 1)
        for n in range(k + 1, len(a)):
            is_larger = _size(a[n][k]) > largest
            largest, pivot = is_larger.select(_size(a[n][k]), largest), is_larger.select(n + 1, pivot)
        for n in range(k + 1, len(a)):
            is_pivot = pivot.equal(n + 1)
            pairs = list(zip(a[k], a[n]))
            a[k], a[n] = [_select(is_pivot, y, x) for x, y in pairs], [_select(is_pivot, x, y) for x, y in pairs]
        pivots.append(pivot)
        failures.append(largest.equal(0))
        # As in SciPy's, a NaN divides nothing and an infinity clears all.
        divisor = _select(largest > 0, a[k][k], a[k][k].like(1))
        for row in a[k + 1 :]:
            row[k] = _select(largest.equal(math.inf), divisor.like(0), row[k] / divisor)
            row[k + 1 :] = [_less_products(x, [row[k]], [y]) for x, y in zip(row[k + 1 :], a[k][k + 1 :])]
    return pivots, _first(failures)


def eliminate(row: Sequence[Scalar], below: Sequence[Scalar]) -> tuple[list[Scalar], list[Scalar]]:
    """A step of `gtsv`: the pivot's row, and what is left of the other after its first column."""
    stays = abs(row[0]) >= abs(below[0])
    pivot, other = ([stays.select(x, y) for x, y in zip(*pair)] for pair in ((row, below), (below, row)))
    factor = other[0] / pivot[0]
    return pivot, [_less_products(x, [factor], [y]) for x, y in zip(other[1:], pivot[1:])]


def substitute(a: list[list[Number]], b: Sequence[Number], is_lower: bool, has_unit_diagonal: bool) -> list[Number]:
    """`trsm` for one column: the x for which a x = b. Only one triangle is read."""
    x: dict[int, Number] = {}
    for k in range(len(b)) if is_lower else reversed(range(len(b))):
        rest = _less_products(b[k], [a[k][n] for n in x], list(x.values()))
        x[k] = rest if has_unit_diagonal else rest / a[k][k]
    return [x[k] for k in range(len(b))]


def householder(a: Matrix) -> list[Scalar]:
    """`geqrf`: R is left on and above the diagonal, and the reflectors below it. Gives their scales."""
    scales = []
    for k in range(min(len(a), len(a[0]))):
        scales.append(reflector(a[k:], k))
        if k + 1 < len(a):
            _reflect(a, k, scales[-1])
    return scales


def reflector(rows: Matrix, k: int) -> Scalar:
    """`larfg`: column k becomes its length, and below that the reflector that would clear it. Gives the scale."""
    top, below = rows[0][k], rows[1:]
    if not below:
        return top.like(0)
    largest = _largest([row[k] for row in below])
    is_done = largest.equal(0)
    unit = is_done.select(1, largest.op("maximum", abs(top)))  # in which no square overflows or is lost
    first, *others = (row[k] / unit for row in rows)
    diagonal = -_length([first, *others]).copy_sign(first)
    rows[0][k] = is_done.select(top, diagonal * unit)
    for row, x in zip(below, others):
        row[k] = is_done.select(row[k], x / (first - diagonal))
    return is_done.select(0, (diagonal - first) / diagonal)


def norm(vector: Sequence[Scalar]) -> Scalar:
    largest = _largest(vector)
    return largest * _length([x / largest.equal(0).select(1, largest) for x in vector])


def unit_of(elements: Sequence[Scalar]) -> Scalar:
    """A power of two about as large as the largest, whose reciprocal is a normal number too."""
    dtype, limits = elements[0].dtype, np.finfo(elements[0].dtype.numpy)
    largest = functools.reduce(Scalar.at_least, map(abs, elements), elements[0].like(limits.tiny))
    bits = largest.at_most(1 / limits.tiny).bitcast(U32 if dtype is F32 else U64)
    return (bits & -(1 << limits.nmant)).bitcast(dtype)


def turned(a: list[list[Number]]) -> list[list[Number]]:
    return [list(column) for column in zip(*a)]


def form_q(a: Matrix, scales: Sequence[Scalar]) -> None:
    """`orgqr`: the reflectors become the first columns of their product."""
    zero = a[0][0].like(0)
    for k in reversed(range(len(a[0]))):
        if k < len(scales):
            _reflect(a, k, scales[k])
        for n, row in enumerate(a):
            if n < k or k >= len(scales):
                row[k] = zero.like(n == k)
            else:
                row[k] = 1 - scales[k] if n == k else -scales[k] * row[k]


def _reflect(a: Matrix, k: int, scale: Scalar) -> None:
    """Apply the reflector that lies below the diagonal in column k to the columns after it."""
    below = a[k + 1 :]
    for column in range(k + 1, len(a[0])):
        along = _less_products(a[k][column], [-row[k] for row in below], [row[column] for row in below])
        share = scale.equal(0).select(0, along * scale)
        a[k][column] -= share
        for row in below:
            row[column] = _less_products(row[column], [row[k]], [share])


def _largest(vector: Sequence[Scalar]) -> Scalar:
    return functools.reduce(lambda x, y: x.op("maximum", y), map(abs, vector))


def _length(vector: Sequence[Scalar]) -> Scalar:
    return functools.reduce(lambda total, x: x.multiply_add(x, total), vector[1:], vector[0] * vector[0]).op("sqrt")


def _size(x: Number) -> Scalar:
    """By which LAPACK picks a pivot."""
    return abs(x.real) + abs(x.imag) if isinstance(x, Complex) else abs(x)


def _select(condition: Scalar, x: Number, y: Number) -> Number:
    return choose(condition, x, y) if isinstance(x, Complex) else condition.select(x, y)


def _less_products(total: Number, left: Sequence[Number], right: Sequence[Number]) -> Number:
    for x, y in zip(left, right):
        total = (-x).multiply_add(y, total)
    return total


def _first(failures: Sequence[Scalar]) -> Scalar:
    number = integer(failures[0], 0)
    for n, failed in reversed(list(enumerate(failures, 1))):
        number = failed.select(n, number)
    return number


def integer(beside: Scalar, number: int) -> Scalar:
    return Scalar(beside.builder, const(S32, number))
