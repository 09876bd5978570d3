"""Cuts a long reduction into blocks that can run side by side."""

from __future__ import annotations

from typing import NamedTuple

from fusewright.ir.indexing import Index, constant
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import backward_slice, effects, extent, flat, is_pure, uses, walk
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.combiners import regrouping
from fusewright.ir.kernel.ir import Buffer, Statement, Value
from fusewright.passes.schedule.dims import dims_of


class Reducing(NamedTuple):
    """A loop that reduces, inside one that does little else. What stands alone is inside a loop with no axes."""

    outer: ir.Map
    inner: ir.Map
    needed: list[Statement]  # by the inner loop, of the outer one's body


def loops_inside(loop: ir.Map) -> list[Statement]:
    return [statement for statement in loop.body if not is_pure(statement) and not isinstance(statement, ir.Store)]


def reads_own_stores(statements: list[Statement], loop: ir.Map) -> bool:
    return not set(effects(statements).loads).isdisjoint(effects([loop]).writes)


def join_perfect_nest(loop: ir.Map) -> list[Statement] | None:
    inside = [statement for statement in loop.body if not is_pure(statement)]
    if loop.reductions or len(inside) != 1 or not isinstance(inner := inside[0], ir.Map) or inner.reductions:
        return None
    before = loop.body[: loop.body.index(inner)]
    if reads_own_stores(before, loop):
        return None
    return Cloner().run([ir.Map((*loop.axes, *inner.axes), [*before, *inner.body])])


def find_reduction(loop: ir.Map) -> Reducing | None:
    """The loop's one reducing part, if blocks of that could run before all the rest, and in any order."""
    found = Reducing(ir.Map(()), loop, [])
    if not loop.reductions:
        inside = loops_inside(loop)
        if len(inside) != 1 or not isinstance(inner := inside[0], ir.Map) or not inner.reductions:
            return None
        needed = backward_slice(loop.body, [used for statement in walk([inner]) for used in uses(statement)])
        if effects([inner]).writes or reads_own_stores([*needed, inner], loop):
            return None
        found = Reducing(loop, inner, needed)
    return found if all(regrouping(reduction.combiner) for reduction in found.inner.reductions) else None


class BlockSplit(Cloner):
    """Clones the kernel with the reduction reading the partial results, and then whatever the blocks left over."""

    def __init__(self, found: Reducing, block: int) -> None:
        super().__init__()
        outer, inner, self._needed = found
        self._outer, self._inner, self._block = outer, inner, block
        self._regroupings = [each for reduction in inner.reductions if (each := regrouping(reduction.combiner))]
        self._first, *self._rest = dims_of(inner)
        self._blocks, self._left = divmod(self._first.extent, block)
        size = self._blocks * extent(outer.axes)
        self._partials = [[Buffer(init.dtype, size, "partial") for init in r.inits] for r in inner.reductions]

    def partials(self) -> list[Statement]:
        cloner = Cloner()
        block = ir.axis(self._blocks)
        with cloner.builder.map([block, *cloner.fresh(self._outer.axes)]):
            cloner.run(self._needed)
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
        with cloner.builder.map([axis for axis in axes if axis.extent > 1] or axes) as loop:
            cloner.run(self._inner.body)
            return [
                [*cloner.builder.reduce(loop, start, cloner.each(reduction.values), reduction.combiner)]
                for start, reduction in zip(starts, self._inner.reductions)
            ]
