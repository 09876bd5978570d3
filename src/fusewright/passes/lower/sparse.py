"""A CSR matrix times a dense one, as a loop over each row's entries, which leaves the lanes to the dense columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from fusewright.ir.graph.dtypes import S64
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.indexing import ZERO, Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.ir import Value
from fusewright.ir.kernel.scalar import Scalar
from fusewright.passes.lower.elements import Elements, parts
from fusewright.passes.lower.elementwise import apply, storage
from fusewright.passes.lower.routines.calls import Over
from fusewright.passes.schedule.dims import ceil_div
from fusewright.passes.schedule.sums import LONGEST_RUN

Store = Callable[[Sequence[Index], Sequence[Value]], None]


def write_csr_product(product: Instruction, elements: Elements, over: Over, store: Store, contracts: bool) -> None:
    """Starts and columns are clamped, so that no matrix, however malformed, is read outside its arrays."""
    values, starts, columns, dense = product.operands
    builder, dtype, count = elements.builder, product.shape.dtype, values.shape.size
    rows, *width = product.shape.dims
    mean = ceil_div(count, rows)
    zeros = tuple(ir.const(storage(dtype), 0) for _ in range(parts(dtype)))

    def bound(row: Index) -> Scalar:
        return Scalar(builder, *elements.at(starts, [row])).convert(S64).op("maximum", 0).op("minimum", count)

    def term(across: Sequence[Index], offset: Index) -> Sequence[Value]:
        entry = builder.bind(builder.index_value(first + offset, S64), 0, count - 1)
        source = elements.clamp(elements.at(columns, [entry]), columns.shape.dtype, dense.shape.dims[0] - 1)
        factors = [elements.at(values, [entry]), elements.at(dense, [source, *across])]
        return apply(builder, "multiply", {}, [dtype, dtype], dtype, factors, contracts and dtype.is_float)

    def write_row(most: int, usual: int) -> None:
        end = builder.bind(length.value, 1, most)
        with over(width) as across:
            store([row, *across], _sum(builder, zeros, partial(term, across), ZERO, end, most, usual))

    with over([rows]) as (row,):
        start = bound(row)
        first, length = builder.bind(start.value, 0, count), bound(row + 1) - start
        with builder.when((length < 1).value), over(width) as across:
            store([row, *across], zeros)
        # Most rows are short, and setting up loops over blocks would take them longer than their terms do.
        with builder.when((length > 0).value):
            with builder.when((length <= LONGEST_RUN).value):
                write_row(min(count, LONGEST_RUN), min(mean, LONGEST_RUN))
            if count > LONGEST_RUN:
                with builder.when((length > LONGEST_RUN).value):
                    write_row(count, max(1, mean - LONGEST_RUN))


def _sum(
    builder: Builder,
    zeros: Sequence[Value],
    term: Callable[[Index], Sequence[Value]],
    first: Index,
    end: Index,
    most: int,
    usual: int,
) -> list[Value]:
    """Of at `most` so many terms from `first`, before `end`. A long sum is one of blocks, each summed in this way."""
    block = 1
    while block * LONGEST_RUN < most:
        block *= LONGEST_RUN
    limit = (end - first + (block - 1)) // block
    with builder.loop(ir.axis(ceil_div(most, block)), zeros, limit, usual_trips=ceil_div(usual, block)) as loop:
        start = first + loop.axis.index * block
        terms = term(start) if block == 1 else _sum(builder, zeros, term, start, end, block, min(usual, block))
        for carry, value in zip(loop.carries, terms):
            carry.next = builder.op("add", value.dtype, carry.current, value)
    return [carry.result for carry in loop.carries]
