"""Loop fusion inside a kernel.

Loops are cut into the same number of equal runs of iterations, their *grain*, and run by run they become one loop.
That is legal if each run reads, of what the others wrote, only what they wrote in that same run. What one loop
leaves for the next then shrinks to the size of a run, or, when a run is one iteration, to a value.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fusewright.ir.indexing import Index, Var, delinearize
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import Effects, effects, extent, flat, results, uses, walk
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.contraction import find_contraction, whole_matrices
from fusewright.ir.kernel.ir import Buffer, Statement, Value
from fusewright.passes.lower.tidying import is_tiny

_SIBLINGS_TRIED = 4


@dataclass(frozen=True)
class Footprint:
    """A stretch of a buffer that a loop writes evenly, from its first iteration to its last."""

    start: Index
    span: int


class Nest:
    """A `Map`, with what it does to memory."""

    def __init__(self, loop: ir.Map, known: Effects | None = None) -> None:
        self.loop = loop
        self.effects = known or effects([loop])
        self.extent = extent(loop.axes)
        self._footprints: dict[Buffer, Footprint | None] = {}
        contraction = find_contraction(loop)
        self.matrices = whole_matrices(loop, contraction) if contraction else None  # that it can be cut into
        self.can_merge = not self.effects.updated or not any(isinstance(s, ir.Accumulate) for s in walk(loop.body))

    def footprint(self, buffer: Buffer) -> Footprint | None:
        if buffer not in self._footprints:
            self._footprints[buffer] = None if buffer in self.effects.updated else self._measure(buffer)
        return self._footprints[buffer]

    def _measure(self, buffer: Buffer) -> Footprint | None:
        stores = self.effects.stores[buffer]
        step = stores[0].stride(self.loop.axes[-1]) or 0
        own = self.effects.variables
        outside = Index({atom: factor for atom, factor in stores[0].terms.items() if own.isdisjoint(atom.vars)}, 0)
        first = outside + flat(self.loop.axes) * step
        offsets = [index - first for index in stores]
        lowest = min(offset.lo for offset in offsets)
        if max(offset.hi for offset in offsets) - lowest >= step:
            return None
        return Footprint(outside + lowest, step * self.extent)

    def reading_grain(self, buffer: Buffer, footprint: Footprint) -> int:
        """The finest grain at which each run of this loop reads only its own share of the footprint."""
        offsets = [index - footprint.start for index in self.effects.loads[buffer]]
        for count in range(len(self.loop.axes), 0, -1):
            runs = extent(self.loop.axes[:count])
            share, left = divmod(footprint.span, runs)
            if not left:
                first = flat(self.loop.axes[:count]) * share
                if all((rest := offset - first).lo >= 0 and rest.hi < share for offset in offsets):
                    return runs
        return 1

    def grain_after(self, writers: dict[Buffer, Nest]) -> int:
        """The finest grain at which this loop may follow those that write these buffers."""
        grain = self.extent
        for buffer in self.effects.reads:
            if writer := writers.get(buffer):
                footprint = None if buffer in self.effects.updated else writer.footprint(buffer)
                grain = math.gcd(grain, self.reading_grain(buffer, footprint)) if footprint else 1
        return grain


def allowed_grain(nests: Sequence[Nest], grain: int) -> int:
    """The finest divisor of the grain at which a schedule still does each loop justice.

    A contraction needs whole matrices to tile, unless all the rest is its epilogue.
    """
    matrices = [nest.matrices for nest in nests if nest.matrices]
    if len(matrices) > 1 or any(nest.extent != grain for nest in nests):
        grain = math.gcd(grain, *matrices)
    fits = all(nest.can_merge and (grain == nest.extent or not nest.loop.reductions) for nest in nests)
    return grain if fits else 1


def merge(statements: list[Statement], private: set[Buffer], grain: int = 1) -> list[Statement]:
    """Merge all the loops at `grain` if that is given, and then, at every depth, whichever neighbours can be.

    The `private` buffers are used nowhere else, and so may shrink.
    """
    if sum(isinstance(statement, ir.Map) for statement in walk(statements)) < 2:
        return Cloner().run(statements)
    plan = _Plan(statements, grain)
    cloner = Cloner()
    for item in plan.in_order():
        if isinstance(item, _Group):
            item.write(
                cloner, {buffer for buffer in item.touched if buffer in private and plan.is_inside(buffer, item)}
            )
        else:
            cloner.run([item])
    merged = cloner.builder.body
    _merge_inside(merged, private | {new for new, _ in cloner.buffers.values()})
    return merged


def _merge_inside(statements: list[Statement], private: set[Buffer]) -> None:
    loops = [s for s in statements if isinstance(s, ir.Map) and sum(isinstance(x, ir.Map) for x in s.body) > 1]
    for loop in loops:
        if not loop.reductions:
            others = effects(statement for statement in statements if statement is not loop)
            loop.body = merge(loop.body, private.difference(others.reads, others.writes))


@dataclass(eq=False)
class _Group:
    position: int
    grain: int
    nests: list[Nest] = field(default_factory=list)
    writers: dict[Buffer, Nest] = field(default_factory=dict)
    touched: dict[Buffer, None] = field(default_factory=dict)

    def add(self, nest: Nest, grain: int) -> None:
        self.grain = grain
        self.nests.append(nest)
        self.writers.update(dict.fromkeys(nest.effects.writes, nest))
        self.touched.update(dict.fromkeys([*nest.effects.reads, *nest.effects.writes]))

    def grain_with(self, nest: Nest) -> int:
        """The grain if the nest joined; 1 if it cannot, or has no reason to."""
        if any(buffer in self.touched for buffer in nest.effects.writes):
            return 1
        if any(buffer in self.writers for buffer in nest.effects.reads):
            grain = math.gcd(self.grain, nest.grain_after(self.writers))
        elif nest.extent == self.grain and any(buffer in self.touched for buffer in nest.effects.reads):
            grain = self.grain
        else:
            return 1
        return allowed_grain([*self.nests, nest], grain)

    def write(self, cloner: Cloner, private: set[Buffer]) -> None:
        if len(self.nests) == 1:
            cloner.run([self.nests[0].loop])
            return
        outer = [ir.axis(size) for size in _common_extents(self.nests, self.grain)]
        run = flat(outer)
        for buffer, writer in self.writers.items():
            if buffer in private and (footprint := writer.footprint(buffer)):
                share = footprint.span // self.grain
                start = cloner.index(footprint.start) + run * share
                cloner.buffers[buffer] = (Buffer(buffer.dtype, share, buffer.name), start)
        with cloner.builder.map(outer) as merged:
            for nest in self.nests:
                inner = [ir.axis(size) for size in _extents_after(nest, self.grain)]
                if not inner:
                    _place(cloner, nest, run)
                    cloner.run(nest.loop.body)
                    cloner.add_reductions(nest.loop, merged)
                elif is_tiny(inner, nest.loop.body):  # as a loop, it would keep the outer one from being lanes
                    for number in range(extent(inner)):
                        _place(cloner, nest, run * extent(inner) + number)
                        cloner.run(nest.loop.body)
                else:
                    _place(cloner, nest, run * extent(inner) + flat(inner))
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

    def __init__(self, statements: Sequence[Statement], forced_grain: int) -> None:
        self._groups: list[_Group] = []
        self._between: dict[int, list[Statement]] = {}
        self._defined: dict[Value | Var, int] = {}
        self._written: dict[Buffer, int] = {}
        self._touched: dict[Buffer, set[int]] = {}
        for statement in statements:
            self._place(statement, forced_grain)

    def in_order(self) -> list[Statement | _Group]:
        ordered: list[Statement | _Group] = [*self._between.get(0, ())]
        for group in self._groups:
            ordered += [group, *self._between.get(group.position + 1, ())]
        return ordered

    def is_inside(self, buffer: Buffer, group: _Group) -> bool:
        return self._touched[buffer] == {group.position}

    def _place(self, statement: Statement, forced_grain: int) -> None:
        if isinstance(statement, ir.Op):
            position = max([self._defined.get(arg, 0) for arg in statement.args])
            self._defined[statement] = position
            self._between.setdefault(position, []).append(statement)
            return
        done = effects([statement])
        earliest = max(
            [
                *(self._defined.get(used, 0) for inner in walk([statement]) for used in uses(inner)),
                *(self._written.get(buffer, 0) for buffer in done.reads),
                *(max(self._touched.get(buffer, {0})) for buffer in done.writes),
            ],
            default=0,
        )
        if isinstance(statement, ir.Map):
            position = self._join(Nest(statement, done), earliest, forced_grain)
        else:
            position = earliest + earliest % 2
            self._between.setdefault(position, []).append(statement)
        self._defined.update(dict.fromkeys(results(statement), position + position % 2))
        self._written.update(dict.fromkeys(done.writes, position))
        for buffer in (*done.reads, *done.writes):
            self._touched.setdefault(buffer, set()).add(position)

    def _join(self, nest: Nest, earliest: int, forced_grain: int) -> int:
        for group in self._groups[earliest // 2 :][:_SIBLINGS_TRIED]:
            if (grain := forced_grain if forced_grain > 1 else group.grain_with(nest)) > 1:
                break
        else:
            group, grain = _Group(2 * len(self._groups) + 1, nest.extent), nest.extent
            self._groups.append(group)
        group.add(nest, grain)
        return group.position
