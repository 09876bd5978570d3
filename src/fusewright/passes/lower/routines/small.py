"""Routines on matrices so small that each element is a value."""

from __future__ import annotations

from fusewright.ir.indexing import constant
from fusewright.ir.kernel.library import matrices, spectra
from fusewright.ir.kernel.library.matrices import turned
from fusewright.passes.lower.routines.calls import Call


def cholesky(call: Call) -> None:
    is_lower = call.letter("uplo") == "L"
    a = call.matrix() if is_lower else turned(call.matrix())
    call.write(1, matrices.cholesky(a))
    call.write_matrix(a if is_lower else turned(a))


def lu(call: Call) -> None:
    a = call.matrix()
    pivots, info = matrices.lu(a)
    for n, pivot in enumerate(pivots):
        call.write(1, pivot, n)
    call.write(2, info)
    call.write_matrix(a)


def qr(call: Call) -> None:
    a = call.matrix()
    for n, scale in enumerate(matrices.householder(a)):
        call.write(1, scale, n)
    call.write_matrix(a)


def form_q(call: Call) -> None:
    a = call.matrix()
    matrices.form_q(a, [call.read(1, n) for n in range(call.operands[1].shape.dims[-1])])
    call.write_matrix(a)


def solve(call: Call) -> None:
    """x a = b is a' x' = b'. Each column of the one, or row of the other, is solved for apart."""
    is_left = call.letter("side") == "L"
    is_turned = (call.letter("trans_x") != "N") == is_left
    a = turned(call.matrix()) if is_turned else call.matrix()
    if call.letter("trans_x") == "C" and call.operands[0].shape.dtype.is_complex:
        a = [[x.conjugate() for x in row] for row in a]
    with call.over([call.operands[1].shape.dims[-2 if is_left else -1]]) as (number,):
        places = [(number, constant(n)) if is_left else (constant(n), number) for n in range(len(a))]
        b = [call.read(1, *place) for place in places]
        x = matrices.substitute(a, b, (call.letter("uplo") == "L") != is_turned, call.letter("diag") == "U")
        for place, value in zip(places, x):
            call.write(0, value, *place)


def eigensystem(call: Call) -> None:
    a = call.matrix()
    values, vectors, info = spectra.eigensystem(a, call.letter("uplo") == "L", call.locals)
    for n, value in enumerate(values):
        call.write(1, value, n)
    call.write(-1, info)
    call.write_matrix(turned(vectors))


def singular_values(call: Call) -> None:
    a = call.matrix()
    for n, value in enumerate(spectra.singular_values(a, call.locals)):
        call.write(1, value, n)
    call.write(-1, matrices.integer(a[0][0], 0))
    call.write_matrix(a)
