"""Cuts a long reduction into blocks that can run side by side."""

from __future__ import annotations

from fusewright.ir.indexing import Index, constant
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import extent, flat
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.combiners import Regrouping
from fusewright.ir.kernel.ir import Buffer, Statement, Value
from fusewright.passes.schedule.dims import dims_of


class BlockSplit(Cloner):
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
