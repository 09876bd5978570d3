"""LAPACK's unblocked routines for real matrices, written out element by element and free of branches.

A matrix is a list of rows, and is changed in place. Pivots, signs and `info` are LAPACK's.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from fusewright.ir.graph.dtypes import S32
from fusewright.ir.kernel.ir import const
from fusewright.ir.kernel.scalar import Scalar

Matrix = list[list[Scalar]]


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


def lu(a: Matrix) -> tuple[list[Scalar], Scalar]:
    """`getrf`: gives the row that each was exchanged with, and the first pivot that is zero, both counted from 1."""
    pivots, failures = [], []
    for k in range(min(len(a), len(a[0]))):
        largest, pivot = abs(a[k][k]), _integer(a[k][k], k + 1)
        for n in range(k + 1, len(a)):
            is_larger = abs(a[n][k]) > largest
            largest, pivot = is_larger.select(abs(a[n][k]), largest), is_larger.select(n + 1, pivot)
        for n in range(k + 1, len(a)):
            is_pivot = pivot.equal(n + 1)
            pairs = list(zip(a[k], a[n]))
            a[k], a[n] = [is_pivot.select(y, x) for x, y in pairs], [is_pivot.select(x, y) for x, y in pairs]
        pivots.append(pivot)
        failures.append(a[k][k].equal(0))
        divisor = failures[-1].select(1, a[k][k])
        for row in a[k + 1 :]:
            row[k] /= divisor
            row[k + 1 :] = [_less_products(x, [row[k]], [y]) for x, y in zip(row[k + 1 :], a[k][k + 1 :])]
    return pivots, _first(failures)


def substitute(a: Matrix, b: Sequence[Scalar], is_lower: bool, has_unit_diagonal: bool) -> list[Scalar]:
    """`trsm` for one column: the x for which a x = b. Only one triangle is read."""
    x: dict[int, Scalar] = {}
    for k in range(len(b)) if is_lower else reversed(range(len(b))):
        rest = _less_products(b[k], [a[k][n] for n in x], list(x.values()))
        x[k] = rest if has_unit_diagonal else rest / a[k][k]
    return [x[k] for k in range(len(b))]


def householder(a: Matrix) -> list[Scalar]:
    """`geqrf`: R is left on and above the diagonal, and the reflectors below it. Gives their scales."""
    scales = []
    for k in range(min(len(a), len(a[0]))):
        top, below = a[k][k], a[k + 1 :]
        if not below:
            scales.append(top.like(0))
            continue
        largest = functools.reduce(lambda x, y: x.op("maximum", y), (abs(row[k]) for row in below))
        is_done = largest.equal(0)
        unit = is_done.select(1, largest.op("maximum", abs(top)))  # in which no square overflows or is lost
        first, *others = (row[k] / unit for row in a[k:])
        length = functools.reduce(lambda total, x: x.multiply_add(x, total), others, first * first).op("sqrt")
        diagonal = -length.copy_sign(first)
        scales.append(is_done.select(0, (diagonal - first) / diagonal))
        a[k][k] = is_done.select(top, diagonal * unit)
        for row, x in zip(below, others):
            row[k] = is_done.select(row[k], x / (first - diagonal))
        _reflect(a, k, scales[-1])
    return scales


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


def _less_products(total: Scalar, left: Sequence[Scalar], right: Sequence[Scalar]) -> Scalar:
    for x, y in zip(left, right):
        total = (-x).multiply_add(y, total)
    return total


def _first(failures: Sequence[Scalar]) -> Scalar:
    number = _integer(failures[0], 0)
    for n, failed in reversed(list(enumerate(failures, 1))):
        number = failed.select(n, number)
    return number


def _integer(beside: Scalar, number: int) -> Scalar:
    return Scalar(beside.builder, const(S32, number))
