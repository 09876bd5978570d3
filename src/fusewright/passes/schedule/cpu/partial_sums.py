"""Splits a long reduction into blocks, whose partial results a second kernel combines.

The blocks depend on the shape alone, so the result has the same bits for any number of threads.
"""

from __future__ import annotations

from fusewright.ir.indexing import ZERO, Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import backward_slice, code_size, extent, is_pure, uses, walk
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.combiners import Regrouping, regrouping
from fusewright.ir.kernel.contraction import find_contraction
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.passes.schedule.blocks import BlockSplit
from fusewright.passes.schedule.dims import ceil_div, dims_of, volume

_FEW_RESULTS = 8
_BLOCK_ELEMENTS = 8192
_BLOCK_ROWS = 16
_SWEPT_ROWS = 128
_STREAMS = 8
_LONG_ROW_BYTES = 1024
_LIGHT_CODE = 16
_VECTOR_BYTES = 256
_PANEL_DEPTH = 2048  # a panel of a contraction's packed operand this deep still stays in cache
_ENOUGH_BLOCKS = 16
_MOST_BLOCKS = 64
_PARTIAL_ELEMENTS = 1 << 22


def split_long_reduction(body: list[Statement]) -> tuple[list[list[Statement]], list[Buffer]] | None:
    """The two kernels' bodies, and the buffers between them."""
    loops = [statement for statement in body if not is_pure(statement) and not isinstance(statement, ir.Store)]
    if len(loops) != 1 or not isinstance(first := loops[0], ir.Map):
        return None
    # A reduction to a scalar stands alone, and is treated as the inside of a loop with no axes.
    before, outer = ([], ir.Map((), body)) if first.reductions else (body[: body.index(first)], first)
    inside = [statement for statement in outer.body if not is_pure(statement) and not isinstance(statement, ir.Store)]
    if len(inside) != 1 or not isinstance(inner := inside[0], ir.Map) or not all(map(is_pure, [*before, *inner.body])):
        return None
    regroupings = [found for reduction in inner.reductions if (found := regrouping(reduction.combiner))]
    written = {statement.buffer for statement in walk(body) if isinstance(statement, ir.Store)}
    needed = backward_slice(outer.body, [used for statement in walk([inner]) for used in uses(statement)])
    if any(isinstance(statement, ir.Load) and statement.buffer in written for statement in (*needed, *inner.body)):
        return None
    if len(regroupings) < len(inner.reductions) or not (block := _block_size(outer, inner)):
        return None
    rows = _rows_in_a_sweep(outer, inner)
    if rows and block > rows:
        split: BlockSplit = _Sweeps(outer, inner, regroupings, block, rows)
    else:
        split = BlockSplit(outer, inner, regroupings, block)
    return [split.partials(before, needed), split.run(body)], split.between


def _block_size(outer: ir.Map, inner: ir.Map) -> int | None:
    """How many steps of the reduction's outermost axis make a block."""
    dims = dims_of(inner)
    results, length = extent(outer.axes), volume(dims)
    if find_contraction(outer):
        is_small = results <= _BLOCK_ELEMENTS
        blocks = length // (_PANEL_DEPTH // 4) if is_small else length // _PANEL_DEPTH
    elif results < _FEW_RESULTS:
        blocks = length // _BLOCK_ELEMENTS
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
    if not outer.axes or len(dims_of(inner)) > 1 or find_contraction(outer):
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

    def __init__(self, outer: ir.Map, inner: ir.Map, regroupings: list[Regrouping], block: int, rows: int) -> None:
        super().__init__(outer, inner, regroupings, block)
        self._rows = rows

    def partials(self, before: list[Statement], needed: list[Statement]) -> list[Statement]:
        cloner = Cloner()
        builder = cloner.builder
        cloner.run(before)
        *others, columns = dims_of(self._outer)
        block, *axes = (ir.axis(count) for count in (self._blocks, *(dim.extent for dim in others)))

        def sweep(first: Index, rows: int) -> None:
            column = ir.axis(columns.extent)
            for dim, axis in zip([*others, columns], [*axes, column]):
                cloner.variables.update(dim.at(axis.index))
            with builder.map([column]):
                cloner.run(needed)
                slot = self._slot(cloner, block.index)
                if first is ZERO:
                    pairs = zip(self._regroupings, self._inner.reductions)
                    starts = [found.start(cloner.each(reduction.inits)) for found, reduction in pairs]
                else:
                    starts = [[builder.load(buffer, slot) for buffer in buffers] for buffers in self._partials]
                totals = self._reduce(cloner, block.index * self._block + first, rows, starts)
                for buffers, values in zip(self._partials, totals):
                    for buffer, value in zip(buffers, values):
                        builder.store(buffer, slot, value)

        later, opening = divmod(self._block - 1, self._rows)
        with builder.map([block, *axes]):
            sweep(ZERO, opening + 1)
            with builder.loop(ir.axis(later), through_memory=True) as loop:
                sweep(loop.axis.index * self._rows + opening + 1, self._rows)
        return builder.body
