"""Householder's reflections of matrices with a few long columns, as loops whose lanes go down those."""

from __future__ import annotations

from collections.abc import Callable

from fusewright.ir.indexing import Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.combiners import plain_combiner
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.kernel.library.matrices import unit_of
from fusewright.ir.kernel.scalar import Scalar
from fusewright.passes.lower.routines.calls import Call
from fusewright.passes.schedule.serial import Serial


def qr(call: Call) -> None:
    builder, (columns, rows) = call.builder, call.operands[0].shape.dims[-2:]
    a, reflector = call.new_local(columns * rows), call.new_local(rows)
    with call.over([columns, rows]) as (column, row):
        builder.store(a, column * rows + row, call.read(0, column, row).value)
    with Serial(builder, through_memory=True).counting(columns) as k:

        def below(row: Index) -> Scalar:
            return (call.number(row) > call.number(k)).select(call.load(a, k * rows + row), 0)

        top, largest = call.load(a, k * rows + k), _total(call, rows, "maximum", lambda row: abs(below(row)))
        unit, is_done = unit_of([top, largest]), largest.equal(0)
        first = top * (1 / unit)
        squares = _total(call, rows, "add", lambda row: (x := below(row) * (1 / unit)) * x)
        diagonal = -first.multiply_add(first, squares).op("sqrt").copy_sign(first)
        scale = is_done.select(0, (diagonal - first) / diagonal)
        call.write(1, scale, k)
        with call.over([rows]) as (row,):
            x = below(row) * (1 / unit) * is_done.select(0, 1 / (first - diagonal))
            builder.store(reflector, row, _with_one_at(call, k, row, x).value)
            upper = call.number(row).equal(call.number(k)) & ~is_done
            upper = upper.select(diagonal * unit, call.load(a, k * rows + row))
            call.write(0, (call.number(row) > call.number(k)).select(x, upper), k, row)
        later = Serial(builder, through_memory=True).counting(max(1, columns - 1), columns - 1 - k)
        with builder.when((call.number(k) < columns - 1).value), later as n:
            _reflect(call, lambda row: call.load(reflector, row), scale, a, (columns - 1 - n) * rows, rows)


def form_q(call: Call) -> None:
    def identity(column: Index, row: Index) -> Scalar:
        return call.number(row).equal(call.number(column)).select(call.read(1, 0).like(1), 0)

    _multiply(call, 0, call.operands[0].shape.dims[-2], identity, is_transposed=False)


def multiply_by_q(call: Call) -> None:
    columns = call.operands[2].shape.dims[-2]
    _multiply(call, 1, columns, lambda *place: call.read(2, *place), bool(call.setting("transpose")))


def _multiply(call: Call, result: int, columns: int, element: Callable[..., Scalar], is_transposed: bool) -> None:
    builder, rows, count = call.builder, call.operands[0].shape.dims[-1], call.operands[1].shape.dims[-1]
    reflectors, x = call.new_local(count * rows), call.new_local(rows)
    with call.over([count, rows]) as (k, row):
        builder.store(reflectors, k * rows + row, _with_one_at(call, k, row, call.read(0, k, row)).value)
    with Serial(builder, through_memory=True).counting(columns) as column:
        with call.over([rows]) as (row,):
            builder.store(x, row, element(column, row).value)
        with Serial(builder, through_memory=True).counting(count) as step:
            k = step if is_transposed else count - 1 - step
            _reflect(call, lambda row: call.load(reflectors, k * rows + row), call.read(1, k), x, 0, rows)
        with call.over([rows]) as (row,):
            call.write(result, call.load(x, row), column, row)


def _with_one_at(call: Call, k: Index, row: Index, below: Scalar) -> Scalar:
    """An element of reflector k."""
    distance = call.number(row - k)
    return (distance > 0).select(below, distance.equal(0).select(below.like(1), 0))


def _reflect(
    call: Call, reflector: Callable[[Index], Scalar], scale: Scalar, local: Buffer, start: Index | int, rows: int
) -> None:
    along = _total(call, rows, "add", lambda row: reflector(row) * call.load(local, row + start))
    share = scale.equal(0).select(0, -along * scale)
    with call.over([rows]) as (row,):
        call.builder.store(local, row + start, reflector(row).multiply_add(share, call.load(local, row + start)).value)


def _total(call: Call, rows: int, opcode: str, term: Callable[[Index], Scalar]) -> Scalar:
    with call.builder.map([ir.axis(rows)]) as loop:
        x = term(loop.axes[0].index)
        (total,) = call.builder.reduce(loop, [x.like(0).value], [x.value], plain_combiner(opcode, x.dtype))
    return Scalar(call.builder, total)
