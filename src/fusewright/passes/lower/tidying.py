"""Puts one loop nest in the form that fusion and schedules expect: plain indices, and no tiny loop in the way."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fusewright.ir.indexing import Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size, extent, indices, is_straight, maps, walk
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.contraction import find_contraction
from fusewright.ir.kernel.ir import Statement
from fusewright.passes.cost import contractions as product_cost
from fusewright.passes.cost import program as cost


def tidy(statements: list[Statement]) -> list[Statement]:
    statements = split_divided_axes(statements)
    if any(map(_tiny_axes, maps(statements))):
        statements = _Unroller().run(statements)
    return statements


def split_divided_axes(statements: list[Statement]) -> list[Statement]:
    for _ in range(cost.SPLIT_ROUNDS):
        splits = _splits(statements)
        if not splits:
            break
        statements = AxisSplitter(splits).run(statements)
    return statements


def _splits(statements: list[Statement]) -> dict[Var, int]:
    """Axes to split in two, with the inner extent, so that a quotient or a remainder becomes one of the halves."""
    divisions = [division for index in indices(statements) if not index.is_linear for division in index.divisions()]
    if not divisions:
        return {}
    axes = {axis for loop in maps(statements) for axis in loop.axes}
    splits: dict[Var, int] = {}
    for division in divisions:
        for atom, factor in division.inner.terms.items():
            if isinstance(atom, Var) and atom in axes:
                period = division.by // math.gcd(division.by, factor)
                if 1 < period < atom.extent and atom.extent % period == 0:
                    splits.setdefault(atom, period)
    return splits


class AxisSplitter(Cloner):
    """Makes two of each of these axes. The inner has the given extent."""

    def __init__(self, splits: dict[Var, int]) -> None:
        super().__init__()
        self._splits = splits

    def map(self, old: ir.Map) -> None:
        axes: list[Var] = []
        for axis in old.axes:
            if period := self._splits.get(axis):
                axes += [ir.axis(axis.extent // period), ir.axis(period)]
                self.variables[axis] = axes[-2].index * period + axes[-1].index
            else:
                axes += self.fresh([axis])
        self.map_over(old, axes)


def is_tiny(axes: Sequence[Var], body: list[Statement]) -> bool:
    """Is a loop too short to be lanes, and small enough to write out?"""
    return extent(axes) <= cost.TINY_LOOP and extent(axes) * code_size(body) <= cost.TINY_LOOP_CODE


def _tiny_axes(loop: ir.Map) -> tuple[Var, ...]:
    """The last axes, if they are too short to be lanes and writing them out makes something simpler."""
    tiny = loop.axes if extent(loop.axes) <= cost.TINY_LOOP else loop.axes[-1:]
    if not is_tiny(tiny, loop.body):
        return ()
    if loop.reductions:
        return tiny if tiny == loop.axes else ()
    if (contraction := find_contraction(loop)) and product_cost.is_tall(contraction):
        return ()
    inside = walk(loop.body)
    if any(isinstance(statement, ir.Sort | ir.Accumulate) for statement in inside):
        return ()
    branches = any(isinstance(s, ir.Within) and not s.index.vars.isdisjoint(tiny) for s in inside)
    long_loops = [s for s in inside if isinstance(s, ir.Map) and extent(s.axes) > cost.TINY_LOOP]
    # A vector of two saves little, and makes each lane wait for the other.
    is_whole = tiny == loop.axes and (extent(tiny) == 2 or not is_straight(loop.body))
    return tiny if branches or long_loops or is_whole else ()


class _Unroller(Cloner):
    def map(self, old: ir.Map) -> None:
        tiny = _tiny_axes(old)
        if not tiny:
            super().map(old)
        elif tiny == old.axes:
            self.unroll(old, tiny)
        else:
            with self.builder.map(self.fresh(old.axes[:-1])):
                self.unroll(old, tiny)
