"""Copies an array before a nest reads it, so that its elements lie side by side along the lanes.

That pays if the nest reads it many times over, or so far apart that it would lose each line of the cache at once.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from fusewright.ir.indexing import Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, extent, flat, is_straight, work
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.contraction import find_contraction
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.ir.kernel.pruning import prune
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import cpu as cost
from fusewright.passes.schedule.cpu import contractions
from fusewright.passes.schedule.cpu.lanes import LaneChooser

_Layouts = Mapping[ir.Load, Sequence[Var]]  # the axes of each copy


def repack_for_lanes(body: list[Statement], params: Sequence[Buffer], target: CpuTarget) -> list[Statement]:
    chosen: dict[ir.Map, _Layouts] = {}
    for nest in body:
        if isinstance(nest, ir.Map) and work([nest]) >= cost.LARGE_WORK and (options := _options(nest, target)):
            costs = [_cost(nest, layouts, target) for layouts in options]
            if cost.repacks(min(costs), LaneChooser(target).choose(nest).cost):
                chosen[nest] = options[costs.index(min(costs))]
    return prune(_Repacker(chosen).run(body), params) if chosen else body


def _cost(nest: ir.Map, layouts: _Layouts, target: CpuTarget) -> float:
    repacked = _Repacker({nest: layouts}).run([nest])[-1]
    assert isinstance(repacked, ir.Map)
    total = LaneChooser(target).choose(repacked).cost
    for load, axes in layouts.items():
        old_row = extent(axis for axis in axes if load.index.stride(axis) == 1)
        total += extent(axes) * cost.repacked_element(target, load.dtype.itemsize, min(old_row, axes[-1].extent))
    return total


def _options(nest: ir.Map, target: CpuTarget) -> list[_Layouts]:
    """One for each axis along which some other array's elements already lie side by side."""
    accesses = list(_accesses([nest], ()))
    written = set(effects([nest]).writes)
    loads = {x: around for x, around in accesses if isinstance(x, ir.Load) and _can_be_copied(x, around, written)}
    near = [(axis, x) for x, around in accesses for axis in around if x.index.stride(axis) == 1]
    # Only a plain loop transposes what it reads by itself, a tile at a time.
    summed_along = {axis for axis, x in near if isinstance(x, ir.Load)} if _has_inner_work(nest) else set()
    options: dict[Var, dict[ir.Load, list[Var]]] = {axis: {} for axis, _ in near}
    for load, around in loads.items():
        own = _own_axes(load, around)
        for last in (axis for axis in own if axis in options and load.index.stride(axis) not in (1, -1)):
            step_bytes = abs(load.index.stride(last) or 0) * load.dtype.itemsize
            is_crowded = last in summed_along and cost.crowds_the_cache(target, step_bytes, last.extent)
            if is_crowded or extent(around) >= cost.REPACKED_READS * extent(own):
                options[last][load] = [*(axis for axis in own if axis is not last), last]
    return [layouts for layouts in options.values() if layouts]


def _has_inner_work(nest: ir.Map) -> bool:
    return bool(nest.reductions) or not is_straight(nest.body)


def _accesses(body: Sequence[Statement], around: Sequence[Var]) -> Iterator[tuple[ir.Load | ir.Store, Sequence[Var]]]:
    """Those that run at every point of the axes around them. A product's tiles pack their own factors."""
    for statement in body:
        if isinstance(statement, ir.Load | ir.Store):
            yield statement, around
        elif isinstance(statement, ir.For) and not statement.limit:
            yield from _accesses(statement.body, (*around, statement.axis))
        elif isinstance(statement, ir.Map):
            found = find_contraction(statement)
            if not (found and contractions.pays(statement, found, is_hot=True)):
                yield from _accesses(statement.body, (*around, *statement.axes))


def _own_axes(load: ir.Load, around: Sequence[Var]) -> list[Var]:
    return [axis for axis in around if axis in load.index.vars]


def _can_be_copied(load: ir.Load, around: Sequence[Var], written: Collection[Buffer]) -> bool:
    """Before the nest, and into no more than its buffer's size, which overlapping windows would exceed."""
    is_known = load.index.vars.issubset(around) and not load.guarded and load.buffer not in written
    return is_known and extent(_own_axes(load, around)) <= load.buffer.size


class _Repacker(Cloner):
    def __init__(self, chosen: Mapping[ir.Map, _Layouts]) -> None:
        super().__init__()
        self._chosen = chosen
        self._copies: dict[Statement, tuple[Buffer, Sequence[Var]]] = {}

    def map(self, old: ir.Map) -> None:
        for load, layout in self._chosen.get(old, {}).items():
            copy = Buffer(load.dtype, extent(layout), "repacked")
            with self.builder.map(axes := self.fresh(layout)):
                self.builder.store(copy, flat(axes), self.builder.load(*self.address(load.buffer, load.index)))
            self._copies[load] = copy, layout
        super().map(old)

    def run(self, statements: Iterable[Statement]) -> list[Statement]:
        for old in statements:
            if isinstance(old, ir.Load) and old in self._copies:
                copy, layout = self._copies[old]
                self.values[old] = self.builder.load(copy, self.index(flat(layout)))
            else:
                super().run([old])
        return self.builder.body
