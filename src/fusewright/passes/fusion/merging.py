"""Loop fusion inside a kernel.

Each iteration of the merged loop is a *tile*: one or more runs of every loop. What one loop leaves for the next then
shrinks to the size of a tile, or, when that is one iteration, to a value.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fusewright.ir.indexing import Index, Var, delinearize
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import all_uses, effects, extent, flat, maps, results
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Buffer, Statement, Value
from fusewright.passes.fusion.legality import Nest, Tiling
from fusewright.passes.lower.tidying import is_tiny

_SIBLINGS_TRIED = 4


def between_matrices(nests: Sequence[Nest], grain: int) -> int:
    """The finest divisor of the grain that leaves each contraction whole, unless all the rest is its epilogue."""
    matrices = [nest.contraction.matrices for nest in nests if nest.contraction]
    is_epilogue = len(matrices) == 1 and all(nest.extent == grain for nest in nests)
    return grain if is_epilogue else math.gcd(grain, *matrices)


def merge(statements: list[Statement], private: set[Buffer], tiling: Tiling | None = None) -> list[Statement]:
    """Merge all the loops by `tiling` if that is given, and then, at every depth, whichever neighbours can be.

    The `private` buffers are used nowhere else, and so may shrink.
    """
    if len(maps(statements)) < 2:
        return Cloner().run(statements)
    plan = _Plan(statements, tiling)
    cloner = Cloner()
    local = set(private)
    for item in plan.in_order():
        if isinstance(item, _Group):
            local.update(item.write(cloner, {b for b in item.touched if b in private and plan.is_inside(b, item)}))
        else:
            cloner.run([item])
    _merge_inside(cloner.builder.body, local)
    return cloner.builder.body


def _merge_inside(statements: list[Statement], private: set[Buffer]) -> None:
    loops = [s for s in statements if isinstance(s, ir.Map) and sum(isinstance(x, ir.Map) for x in s.body) > 1]
    for loop in loops:
        if not loop.reductions:
            others = effects(statement for statement in statements if statement is not loop)
            loop.body = merge(loop.body, private.difference(others.reads, others.writes))


@dataclass(eq=False, repr=False)
class _Group:
    position: int
    tiling: Tiling
    nests: list[Nest] = field(default_factory=list)
    writers: dict[Buffer, Nest] = field(default_factory=dict)
    touched: dict[Buffer, None] = field(default_factory=dict)

    def add(self, nest: Nest, tiling: Tiling) -> None:
        self.tiling = tiling
        self.nests.append(nest)
        self.writers.update(dict.fromkeys(nest.effects.writes, nest))
        self.touched.update(dict.fromkeys([*nest.effects.reads, *nest.effects.writes]))

    def tiling_with(self, nest: Nest) -> Tiling | None:
        """None if the nest cannot join, or has no reason to."""
        grain, nests, reads = self.tiling.grain, [*self.nests, nest], nest.effects.reads
        if not self.touched.keys().isdisjoint(nest.effects.writes):
            return None
        if not self.writers.keys().isdisjoint(reads):
            grain = nest.grain_after(self.writers, grain)
        elif nest.extent != grain or self.touched.keys().isdisjoint(reads):
            return None
        tiling = Tiling(between_matrices(nests, grain))
        return tiling if tiling.grain > 1 and tiling.suits(nests) else None

    def write(self, cloner: Cloner, private: set[Buffer]) -> list[Buffer]:
        """Gives the buffers that take the place of private ones. A remainder is a second loop."""
        tiling = self.tiling
        if len(self.nests) == 1:
            cloner.run([self.nests[0].loop])
            return []
        if tiling.height == 1:
            outer = [ir.axis(size) for size in _common_extents(self.nests, tiling.grain)]
            return self._write_tiles(cloner, private, outer, flat(outer), 1)
        runs = tiling.grain // tiling.matrices
        whole, rest = divmod(runs, tiling.height)
        local = []
        for tiles, first, height in ((whole, 0, tiling.height), (1, runs - rest, rest)):
            if height:
                matrix, tile = [ir.axis(size) for size in _common_extents(self.nests, tiling.matrices)], ir.axis(tiles)
                run = flat(matrix) * runs + tile.index * height + first
                local += self._write_tiles(cloner, private, [*matrix, tile] if tiles > 1 else matrix, run, height)
        return local

    def _write_tiles(
        self, cloner: Cloner, private: set[Buffer], outer: list[Var], run: Index, height: int
    ) -> list[Buffer]:
        """A loop over the `outer` axes, each of whose iterations takes `height` runs from `run` on."""
        grain, local = self.tiling.grain, []
        for buffer, writer in self.writers.items():
            if buffer in private and (footprint := writer.footprint(buffer)):
                share = footprint.span // grain
                local.append(Buffer(buffer.dtype, share * height, buffer.name))
                cloner.buffers[buffer] = (local[-1], cloner.index(footprint.start) + run * share)
        with cloner.builder.map(outer or [ir.axis(1)]) as merged:
            for nest in self.nests:
                if nest.blocks:
                    sizes = [axis.extent for axis in nest.loop.axes[1:]]
                    first = run // self.tiling.height * math.prod(sizes)
                else:
                    sizes = [*([height] if height > 1 else []), *_extents_after(nest, grain)]
                    first = run * (nest.extent // grain)
                _write_share(cloner, nest, first, [ir.axis(size) for size in sizes], merged)
        return local


def _write_share(cloner: Cloner, nest: Nest, first: Index, inner: list[Var], merged: ir.Map) -> None:
    if not inner:
        _place(cloner, nest, first)
        cloner.run(nest.loop.body)
        cloner.add_reductions(nest.loop, merged)
    elif is_tiny(inner, nest.loop.body):  # as a loop, it would keep the outer one from being lanes
        for number in range(extent(inner)):
            _place(cloner, nest, first + number)
            cloner.run(nest.loop.body)
    else:
        _place(cloner, nest, first + flat(inner))
        cloner.map_over(nest.loop, inner)


def _place(cloner: Cloner, nest: Nest, iteration: Index) -> None:
    axes = nest.loop.axes
    cloner.variables.update(zip(axes, delinearize(iteration, [axis.extent for axis in axes])))


def _cuts(nest: Nest) -> Iterable[int]:
    return itertools.accumulate((axis.extent for axis in nest.loop.axes), lambda product, size: product * size)


def _between(first: int, cuts: Iterable[int], last: int) -> list[int]:
    """The extents of axes that count from `first` runs to `last`, with a boundary at each cut that fits."""
    extents = []
    for cut in [*sorted(cuts), last]:
        if cut > first and cut % first == 0 and last % cut == 0:
            extents.append(cut // first)
            first = cut
    return extents


def _common_extents(nests: Sequence[Nest], grain: int) -> list[int]:
    return _between(1, (cut for nest in nests for cut in _cuts(nest)), grain)


def _extents_after(nest: Nest, grain: int) -> list[int]:
    return _between(grain, _cuts(nest), nest.extent)


class _Plan:
    """Puts each statement as early as what it needs allows: groups at odd positions, the rest between them."""

    def __init__(self, statements: Sequence[Statement], forced: Tiling | None) -> None:
        self._groups: list[_Group] = []
        self._between: dict[int, list[Statement]] = {}
        self._defined: dict[Value | Var, int] = {}
        self._written: dict[Buffer, int] = {}
        self._touched: dict[Buffer, set[int]] = {}
        for statement in statements:
            self._place(statement, forced)

    def in_order(self) -> list[Statement | _Group]:
        ordered: list[Statement | _Group] = [*self._between.get(0, ())]
        for group in self._groups:
            ordered += [group, *self._between.get(group.position + 1, ())]
        return ordered

    def is_inside(self, buffer: Buffer, group: _Group) -> bool:
        return self._touched[buffer] == {group.position}

    def _place(self, statement: Statement, forced: Tiling | None) -> None:
        if isinstance(statement, ir.Op):
            position = max([self._defined.get(arg, 0) for arg in statement.args])
            self._defined[statement] = position
            self._between.setdefault(position, []).append(statement)
            return
        done = effects([statement])
        reads, writes = done.reads, done.writes
        earliest = max(
            [self._defined[used] for used in self._defined.keys() & all_uses([statement])]
            + [self._written.get(buffer, 0) for buffer in reads]
            + [max(self._touched.get(buffer, {0})) for buffer in writes],
            default=0,
        )
        if isinstance(statement, ir.Map):
            position = self._join(Nest(statement, done), earliest, forced)
        else:
            position = earliest + earliest % 2
            self._between.setdefault(position, []).append(statement)
        self._defined.update(dict.fromkeys(results(statement), position + position % 2))
        self._written.update(dict.fromkeys(writes, position))
        for buffer in reads + writes:
            self._touched.setdefault(buffer, set()).add(position)

    def _join(self, nest: Nest, earliest: int, forced: Tiling | None) -> int:
        for group in self._groups[earliest // 2 :][:_SIBLINGS_TRIED]:
            if tiling := forced or group.tiling_with(nest):
                break
        else:
            tiling = Tiling(nest.extent)
            group = _Group(2 * len(self._groups) + 1, tiling)
            self._groups.append(group)
        group.add(nest, tiling)
        return group.position
