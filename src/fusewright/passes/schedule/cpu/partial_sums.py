"""Splits a long reduction into blocks, whose partial results a second kernel combines.

The blocks depend on the shape alone, so the result has the same bits for any number of threads.
"""

from __future__ import annotations

from collections.abc import Callable

from fusewright.ir.indexing import ZERO, Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size, extent, is_straight, work
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.cloning import Cloner, inline
from fusewright.ir.kernel.contraction import find_contraction
from fusewright.ir.kernel.ir import Statement
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import cpu as cpu_cost
from fusewright.passes.cost import sums as cost
from fusewright.passes.schedule.blocks import BlockSplit, Reducing, find_reduction
from fusewright.passes.schedule.dims import ceil_div, dims_of, volume

_Preparation = Callable[[Builder, Index, int], None]


def split_long_reductions(body: list[Statement], target: CpuTarget) -> list[Statement]:
    """Each becomes a loop that makes the partial results, and one that combines them."""
    for number in reversed(range(len(body))):
        if isinstance(loop := body[number], ir.Map) and (split := _split(loop, target.threads, in_strips=True)):
            body = [*body[:number], *split.partials(), *split.run(body[number:])]
    return body


def sweeps_of(loop: ir.Map) -> Sweeps | None:
    """If it sums down the columns of one wide matrix. Each sweep takes whole rows."""
    split = _split(loop, threads=1, in_strips=False) if len(loop.axes) == 1 else None
    return split if isinstance(split, Sweeps) else None


def _split(loop: ir.Map, threads: int, in_strips: bool) -> BlockSplit | None:
    found = find_reduction(loop) if work([loop]) >= cpu_cost.LARGE_WORK else None
    if not found or not (terms := _kind_of_terms(found.outer, found.inner)):
        return None
    outer, inner, _ = found
    dims, rows = dims_of(inner), _rows_in_a_sweep(outer, inner)
    block = cost.block_steps(terms, volume(dims), dims[0].extent, extent(outer.axes), work([outer]))
    if rows:
        *others, columns = dims_of(outer)
        read_bytes = volume(dims) * extent(outer.axes) * inner.reductions[0].inits[0].dtype.itemsize
        strips = cost.strips_of_one_block(volume(dims), columns.extent, read_bytes) if in_strips else None
        if strips and volume(dims) > rows:
            return Sweeps(found, volume(dims), rows, strips)
        if block and block > rows:
            wanted = ceil_div(threads, volume(dims) // block * volume(others))
            return Sweeps(found, block, rows, cpu_cost.strips(columns.extent, wanted))
    return BlockSplit(found, block) if block else None


def _kind_of_terms(outer: ir.Map, inner: ir.Map) -> cost.Reduced | None:
    if find_contraction(outer):
        return "products"
    if extent(outer.axes) < cost.FEW_RESULTS:
        return "elements" if is_straight(inner.body) else "loops"
    if any(_goes_down_columns(load, outer, inner) for load in inner.body if isinstance(load, ir.Load)):
        return "swept rows" if _rows_in_a_sweep(outer, inner) else "rows"
    is_long = is_straight(inner.body) and cost.cuts_long_rows(extent(outer.axes), extent(inner.axes))
    return "elements" if is_long else None


def _goes_down_columns(load: ir.Load, outer: ir.Map, inner: ir.Map) -> bool:
    """The rows of a window or a convolution overlap, and are in cache."""
    pitch, columns = load.index.stride(inner.axes[-1]) or 0, outer.axes[-1]
    is_matrix = load.index.stride(columns) == 1 and pitch >= columns.extent
    row_bytes = pitch * load.dtype.itemsize
    return is_matrix and cost.goes_down_columns(row_bytes, extent(inner.axes), extent(outer.axes[:-1]))


def _rows_in_a_sweep(outer: ir.Map, inner: ir.Map) -> int | None:
    if not outer.axes or len(dims_of(inner)) > 1 or not is_straight(inner.body) or find_contraction(outer):
        return None
    columns = dims_of(outer)[-1]
    loads = [load for load in inner.body if isinstance(load, ir.Load) and load.index.stride(columns.axis) == 1]
    if not loads:
        return None
    return cost.rows_in_a_sweep(columns.extent * loads[0].dtype.itemsize, len(loads), code_size(inner.body))


class Sweeps(BlockSplit):
    """A block sweeps from end to end along a few rows at a time, adding them to its partial results.

    That is done for each strip of columns. Each row is a stream of reads, and a prefetcher can follow only so many.
    """

    def __init__(self, found: Reducing, block: int, rows: int, strips: int) -> None:
        super().__init__(found, block)
        self._rows, self._strips = rows, strips
        self.terms, self.swept = found.inner, self._blocks * block

    def partials(self, prepare: _Preparation | None = None) -> list[Statement]:
        """`prepare` writes what comes before each sweep, given its first row and how many it has."""
        width, rest = divmod(dims_of(self._outer)[-1].extent, self._strips)
        body = self._in_strips(0, self._strips, width, prepare)
        return body + self._in_strips(self._strips * width, 1, rest, prepare) if rest else body

    def _in_strips(self, start: int, strips: int, width: int, prepare: _Preparation | None) -> list[Statement]:
        cloner = Cloner()
        builder = cloner.builder
        *others, columns = dims_of(self._outer)
        block, strip, *axes = (ir.axis(count) for count in (self._blocks, strips, *(dim.extent for dim in others)))

        def sweep(first: Index, rows: int) -> None:
            """The rows are written out, so that their order does not depend on how wide a strip is."""
            if prepare:
                prepare(builder, block.index * self._block + first, rows)
            column = ir.axis(width)
            cloner.variables.update(columns.at(strip.index * width + column.index + start))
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
