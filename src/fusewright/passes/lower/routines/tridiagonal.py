"""`gtsv` as two loops along the diagonal, which leave the lanes to the batch."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir.indexing import Index, constant
from fusewright.ir.kernel.library import matrices
from fusewright.ir.kernel.scalar import Scalar
from fusewright.passes.lower.routines.calls import Call


def solve(call: Call) -> None:
    """A row is its three elements from the diagonal on, and then its right-hand sides."""
    builder, (sides, length) = call.builder, call.operands[3].shape.dims[-2:]
    last, zero = length - 1, call.read(1, 0).like(0)
    rows = call.new_local((3 + sides) * length)

    def right_sides(n: Index | int) -> list[Scalar]:
        return [call.read(3, side, n) for side in range(sides)]

    def keep(n: Index, row: Sequence[Scalar], info: Scalar) -> Scalar:
        for column, x in enumerate(row):
            builder.store(rows, n * len(row) + column, x.value)
        call.write(1, row[0], n)
        return (info.equal(0) & row[0].equal(0)).select(call.number(n + 1), info)

    def forwards(n: Index, info: Scalar, diagonal: Scalar, above: Scalar, *rest: Scalar) -> list[Scalar]:
        has_next = call.number(n) < last - 1
        below = [call.read(0, n + 1), call.read(1, n + 1), has_next.select(call.read(2, n + 1), 0)]
        pivot, other = matrices.eliminate([diagonal, above, zero, *rest], [*below, *right_sides(n + 1)])
        call.write(0, has_next.select(pivot[2], below[0]), n + 1)
        call.write(2, pivot[1], n)
        return [keep(n, pivot, info), *other]

    def backwards(step: Index, *known: Scalar) -> list[Scalar]:
        n, nearer, farther = last - step, known[:sides], known[sides:]
        row = [call.load(rows, n * (3 + sides) + column) for column in range(3 + sides)]
        found = [(b - row[1] * x - row[2] * y) / row[0] for b, x, y in zip(row[3:], nearer, farther)]
        for side, x in enumerate(found):
            call.write(3, x, side, n)
        return [*found, *nearer]

    call.write(0, call.read(0, 0), 0)
    call.write(2, call.read(2, last), last)
    first = [matrices.integer(zero, 0), call.read(1, 0), call.read(2, 0), *right_sides(0)]
    info, diagonal, _, *rest = call.fold(last, first, forwards)
    call.write(4, keep(constant(last), [diagonal, zero, zero, *rest], info))
    call.fold(length, [zero] * (2 * sides), backwards)
