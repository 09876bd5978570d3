"""Splits a long reduction into blocks, whose partial results a second kernel combines.

The blocks depend on the shape alone, so the result has the same bits for any number of threads.
"""

from __future__ import annotations

from fusewright.ir.indexing import ZERO, Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size, extent, is_straight, work
from fusewright.ir.kernel.cloning import Cloner, inline
from fusewright.ir.kernel.contraction import find_contraction
from fusewright.ir.kernel.ir import Statement
from fusewright.ir.targets import CpuTarget
from fusewright.passes.schedule.blocks import BlockSplit, Reducing, find_reduction
from fusewright.passes.schedule.dims import ceil_div, dims_of, volume

_FEW_RESULTS = 8
_BLOCK_ELEMENTS = 8192
_BLOCK_ROWS = 16
_SWEPT_ROWS = 128
_STREAMS = 8
_STRIP_COLUMNS = 32
_LONG_ROW_BYTES = 1024
_LIGHT_CODE = 16
_VECTOR_BYTES = 256
_PANEL_DEPTH = 2048  # a panel of a contraction's packed operand this deep still stays in cache
_ENOUGH_BLOCKS = 16
_MOST_BLOCKS = 64
_PARTIAL_ELEMENTS = 1 << 22


def split_long_reductions(body: list[Statement], target: CpuTarget, large_work: int) -> list[Statement]:
    """Each becomes a loop that makes the partial results, and one that combines them."""
    for number in reversed(range(len(body))):
        loop = body[number]
        found = find_reduction(loop) if isinstance(loop, ir.Map) and work([loop]) >= large_work else None
        if found and (block := _block_size(found.outer, found.inner)):
            rows = _rows_in_a_sweep(found.outer, found.inner)
            split = _Sweeps(found, block, rows, target.threads) if rows and block > rows else BlockSplit(found, block)
            body = [*body[:number], *split.partials(), *split.run(body[number:])]
    return body


def _block_size(outer: ir.Map, inner: ir.Map) -> int | None:
    """How many steps of the reduction's outermost axis make a block."""
    dims = dims_of(inner)
    results, length = extent(outer.axes), volume(dims)
    if find_contraction(outer):
        is_small = results <= _BLOCK_ELEMENTS
        blocks = length // (_PANEL_DEPTH // 4) if is_small else length // _PANEL_DEPTH
    elif results < _FEW_RESULTS:
        blocks = length // _BLOCK_ELEMENTS if is_straight(inner.body) else length
    elif any(_goes_down_columns(load, outer, inner) for load in inner.body if isinstance(load, ir.Load)):
        blocks = length // _BLOCK_ROWS
        if _rows_in_a_sweep(outer, inner):
            blocks = min(blocks, max(_ENOUGH_BLOCKS, length // _SWEPT_ROWS))
    else:
        return None
    blocks = min(blocks, _MOST_BLOCKS, _PARTIAL_ELEMENTS // results, dims[0].extent)
    if blocks < 2:
        return None
    size = ceil_div(dims[0].extent, blocks)
    return next((even for even in range(size, 2 * size) if dims[0].extent % even == 0 and even < dims[0].extent), size)


def _goes_down_columns(load: ir.Load, outer: ir.Map, inner: ir.Map) -> bool:
    """Would lanes along the rows make few tasks, or leave each row before its end?"""
    row_bytes = (load.index.stride(inner.axes[-1]) or 0) * load.dtype.itemsize
    is_poor = row_bytes > _VECTOR_BYTES or (row_bytes > 0 and extent(outer.axes[:-1]) < _FEW_RESULTS)
    return load.index.stride(outer.axes[-1]) == 1 and is_poor


def _rows_in_a_sweep(outer: ir.Map, inner: ir.Map) -> int | None:
    """If a reduction does little but read down the columns of wide matrices: how many rows to read side by side."""
    if not outer.axes or len(dims_of(inner)) > 1 or not is_straight(inner.body) or find_contraction(outer):
        return None
    columns = dims_of(outer)[-1]
    loads = [load for load in inner.body if isinstance(load, ir.Load) and load.index.stride(columns.axis) == 1]
    if not loads or code_size(inner.body) > _LIGHT_CODE * len(loads):
        return None
    is_wide = columns.extent * loads[0].dtype.itemsize >= _LONG_ROW_BYTES
    return max(2, _STREAMS // len(loads)) if is_wide else None


class _Sweeps(BlockSplit):
    """A block sweeps from end to end along a few rows at a time, adding them to its partial results.

    Each row is a stream of reads, and a prefetcher can follow only so many.
    """

    def __init__(self, found: Reducing, block: int, rows: int, threads: int) -> None:
        super().__init__(found, block)
        self._rows, self._threads = rows, threads

    def partials(self) -> list[Statement]:
        cloner = Cloner()
        builder = cloner.builder
        *others, columns = dims_of(self._outer)
        strips = _strips(columns.extent, ceil_div(self._threads, self._blocks * volume(others)))
        block, strip, *axes = (ir.axis(count) for count in (self._blocks, strips, *(dim.extent for dim in others)))

        def sweep(first: Index, rows: int) -> None:
            """The rows are written out, so that their order does not depend on how wide a strip is."""
            column = ir.axis(columns.extent // strips)
            cloner.variables.update(columns.at(strip.index * column.extent + column.index))
            for dim, axis in zip(others, axes):
                cloner.variables.update(dim.at(axis.index))
            with builder.map([column]):
                cloner.run(self._needed)
                slot, reductions = self._slot(cloner, block.index), self._inner.reductions
                if first is ZERO:
                    totals = [found.start(cloner.each(r.inits)) for found, r in zip(self._regroupings, reductions)]
                else:
                    totals = [[builder.load(buffer, slot) for buffer in buffers] for buffers in self._partials]
                for row in range(rows):
                    cloner.variables.update(self._first.at(block.index * self._block + first + row))
                    cloner.run(self._inner.body)
                    pairs = zip(reductions, totals)
                    totals = [inline(builder, r.combiner, [*total, *cloner.each(r.values)]) for r, total in pairs]
                for buffers, values in zip(self._partials, totals):
                    for buffer, value in zip(buffers, values):
                        builder.store(buffer, slot, value)

        later, opening = divmod(self._block - 1, self._rows)
        with builder.map([axis for axis in (block, *axes, strip) if axis.extent > 1]):
            sweep(ZERO, opening + 1)
            with builder.loop(ir.axis(later), through_memory=True) as loop:
                sweep(loop.axis.index * self._rows + opening + 1, self._rows)
        return builder.body


def _strips(columns: int, wanted: int) -> int:
    """Into how many equal strips to cut the columns: the fewest that give so many, or else the most that are wide."""
    counts = [count for count in range(1, columns // _STRIP_COLUMNS + 1) if columns % count == 0] or [1]
    return next((count for count in counts if count >= wanted), counts[-1])
