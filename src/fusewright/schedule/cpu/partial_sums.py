"""Splits a long reduction into blocks, whose partial results a second kernel combines.

The blocks depend on the shape alone, so the result has the same bits for any number of threads.
"""

from __future__ import annotations

from fusewright.indexing import Index, constant
from fusewright.loops import ir
from fusewright.loops.analysis import backward_slice, extent, flat, is_pure, uses, walk
from fusewright.loops.cloning import Cloner
from fusewright.loops.combiners import Regrouping, regrouping
from fusewright.loops.contraction import find_contraction
from fusewright.loops.ir import Buffer, Statement, Value
from fusewright.schedule.cpu.dims import ceil_div, dims_of, volume

_FEW_RESULTS = 8
_BLOCK_ELEMENTS = 8192
_BLOCK_ROWS = 32
_FAR_APART_BYTES = 256
_PANEL_DEPTH = 2048  # a panel of a contraction's packed operand this deep still stays in cache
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
    split = _Split(outer, inner, regroupings, block)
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
    else:
        return None
    blocks = min(blocks, _MOST_BLOCKS, _PARTIAL_ELEMENTS // results, dims[0].extent)
    if blocks < 2:
        return None
    size = ceil_div(dims[0].extent, blocks)
    return next((even for even in range(size, 2 * size) if dims[0].extent % even == 0 and even < dims[0].extent), size)


def _goes_down_columns(load: ir.Load, outer: ir.Map, inner: ir.Map) -> bool:
    down = load.index.stride(inner.axes[-1]) or 0
    return load.index.stride(outer.axes[-1]) == 1 and down * load.dtype.itemsize >= _FAR_APART_BYTES


class _Split(Cloner):
    """Clones the kernel with the reduction reading the partial results, and then whatever the blocks left over."""

    def __init__(self, outer: ir.Map, inner: ir.Map, regroupings: list[Regrouping], block: int) -> None:
        super().__init__()
        self._outer, self._inner, self._regroupings, self._block = outer, inner, regroupings, block
        self._first, *self._rest = dims_of(inner)
        self._blocks, self._left = divmod(self._first.extent, block)
        size = self._blocks * extent(outer.axes)
        self._partials = [[Buffer(init.dtype, size, "partial") for init in r.inits] for r in inner.reductions]
        self.between = [buffer for buffers in self._partials for buffer in buffers]

    def partials(self, before: list[Statement], needed: list[Statement]) -> list[Statement]:
        cloner = Cloner()
        cloner.run(before)
        block = ir.axis(self._blocks)
        with cloner.builder.map([block, *cloner.fresh(self._outer.axes)]):
            cloner.run(needed)
            starts = [
                found.start(cloner.each(reduction.inits))
                for found, reduction in zip(self._regroupings, self._inner.reductions)
            ]
            totals = self._reduce(cloner, block.index * self._block, self._block, starts)
            for buffers, values in zip(self._partials, totals):
                for buffer, value in zip(buffers, values):
                    cloner.builder.store(buffer, self._slot(cloner, block.index), value)
        return cloner.builder.body

    def map(self, old: ir.Map) -> None:
        if old is not self._inner:
            super().map(old)
            return
        block = ir.axis(self._blocks)
        totals = []
        with self.builder.map([block]) as loop:
            for reduction, found, buffers in zip(old.reductions, self._regroupings, self._partials):
                values = [self.builder.load(buffer, self._slot(self, block.index)) for buffer in buffers]
                totals.append([*self.builder.reduce(loop, self.each(reduction.inits), values, found.combiner)])
        if self._left:
            totals = self._reduce(self, constant(self._blocks * self._block), self._left, totals)
        for reduction, values in zip(old.reductions, totals):
            self.values.update(zip(reduction.results, values))

    def _slot(self, cloner: Cloner, block: Index) -> Index:
        return block * extent(self._outer.axes) + cloner.index(flat(self._outer.axes))

    def _reduce(self, cloner: Cloner, first: Index, steps: int, starts: list[list[Value]]) -> list[list[Value]]:
        axes = [ir.axis(steps), *(ir.axis(dim.extent) for dim in self._rest)]
        cloner.variables.update(self._first.at(first + axes[0].index))
        for dim, axis in zip(self._rest, axes[1:]):
            cloner.variables.update(dim.at(axis.index))
        with cloner.builder.map(axes) as loop:
            cloner.run(self._inner.body)
            return [
                [*cloner.builder.reduce(loop, start, cloner.each(reduction.values), reduction.combiner)]
                for start, reduction in zip(starts, self._inner.reductions)
            ]
