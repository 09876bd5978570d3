"""Picks the axis of each loop nest that becomes vector lanes, by counting instructions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from fusewright.ir.indexing import Index, Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import (
    bodies,
    code_size,
    dependents,
    extent,
    is_pure,
    is_straight,
    op_cost,
    own_locals,
    work,
)
from fusewright.ir.kernel.combiners import plain_opcode, regrouping
from fusewright.ir.kernel.ir import Buffer, Statement, Value
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost.cpu import (
    LANE_CANDIDATES,
    LONG_CODE,
    LOOP_STEP,
    across_lanes,
    copies_locals,
    wait_for_stores,
    wait_for_total,
    widest_mask,
)
from fusewright.passes.schedule.cpu.short_rows import ShortRows, find_short_rows
from fusewright.passes.schedule.dims import Dim, ceil_div, dims_of, volume

_NEVER = float("inf")
_INTERLEAVED = (2, 3, 4)  # the strides whose stores the emitter joins


@dataclass(eq=False, repr=False, slots=True)
class Choice:
    dims: list[Dim]
    cost: float
    along: Dim | None = None  # with none, the loops inside choose for themselves
    register_lanes: int = 1
    has_scalar_work: bool = False  # something in it takes instructions for each lane, so that width costs code
    local: Sequence[Buffer] = ()  # of which each lane has its own copy, interleaved with the others
    rows: Sequence[ShortRows] = ()  # that are transposed into such copies first, or out of them afterwards
    registers: int | None = None  # for each value, unless the scheduler is to choose


class LaneChooser:
    def __init__(self, target: CpuTarget) -> None:
        self._target = target
        self._choices: dict[ir.Map, Choice] = {}
        self._parts: dict[ir.Map, int] = {}  # for one in a trip over a part of a batch, how many parts there are

    def choose(self, loop: ir.Map) -> Choice:
        if loop not in self._choices:
            dims = dims_of(loop)
            for trips in (statement for statement in loop.body if isinstance(statement, ir.While)):
                self._parts.update({inner: volume(dims) for inner in trips.body if isinstance(inner, ir.Map)})
            options = [Choice(dims, volume(dims) * (self.cost(loop.body) + len(loop.reductions) + LOOP_STEP))]
            if all(regrouping(reduction.combiner) for reduction in loop.reductions):
                longest = sorted(dims[:-1], key=lambda dim: -dim.extent)[: LANE_CANDIDATES - 1]
                options += [self.along(loop, dims, dim) for dim in (dims[-1], *longest)]
            self._choices[loop] = min(options, key=lambda choice: choice.cost)
        return self._choices[loop]

    def along(self, loop: ir.Map, dims: list[Dim], dim: Dim) -> Choice:
        local = [] if loop.reductions else own_locals(loop)
        varying = dependents(loop.body, [dim.axis], local)
        lanes = self._target.vector_bytes // _widest(loop, varying)
        is_serial = any(isinstance(statement, ir.For) and statement.carries for statement in loop.body)
        if local and not self._copies(loop, lanes * sum(x.byte_size for x in local), is_serial):
            return Choice(dims, _NEVER)
        across = sum(across_lanes(_is_one_instruction(each.combiner), dim.extent >= lanes) for each in loop.reductions)
        bound = {statement.var for statement in loop.body if isinstance(statement, ir.Bind)}

        def with_tiles(rows: Sequence[ShortRows]) -> Choice:
            model = _VectorCost(dim.axis, varying, min(lanes, dim.extent), local, {x.buffer for x in rows}, bound)
            invariant = [value for value in loop.body if isinstance(value, Value) and value not in varying]
            step = model.cost(loop.body) - model.cost(invariant) + len(loop.reductions) + LOOP_STEP
            step += sum(each.cost(lanes) for each in rows)
            row = self.cost(invariant) + ceil_div(dim.extent, lanes) * step
            cost = volume(dims) // dim.extent * row + across
            return Choice(dims, cost, dim, lanes, model.has_scalar_work, local, rows)

        plain, is_ragged = with_tiles(()), dim.extent < 4 * lanes and dim.extent % lanes
        if not plain.has_scalar_work or plain.cost == _NEVER or loop.reductions or is_ragged:
            return plain
        rows = find_short_rows(loop, dim.axis, lanes)
        tile_bytes = sum(x.length * x.buffer.dtype.itemsize for x in rows) + sum(x.byte_size for x in local)
        if not rows or not self._copies(loop, lanes * tile_bytes):
            return plain
        tiled = with_tiles(rows)
        if any(each.is_narrow for each in rows):
            side = max(each.side for each in rows)  # in that many lanes, each load is of one square's store
            tiled = replace(tiled, register_lanes=side if 2 * side == lanes else lanes)
        elif dim.extent >= 2 * lanes and self._copies(loop, 2 * lanes * tile_bytes) and _hides_latency(loop, tiled):
            tiled = replace(tiled, registers=2)
        return min(plain, tiled, key=lambda choice: choice.cost)

    def mask_lanes(self, loop: ir.Map, along: Dim) -> int | None:
        """The most lanes that it should have, if a pad or a concatenate would make a mask of them."""
        is_masked = any(type(each) is ir.Within and along.axis in each.index.vars for each in loop.body)
        return widest_mask(self._target) if is_masked else None

    def _copies(self, loop: ir.Map, copies_bytes: int, is_serial: bool = False) -> bool:
        return copies_locals(self._target, self._parts.get(loop, 1) * work([loop]), copies_bytes, is_serial)

    def cost(self, statements: Iterable[Statement]) -> float:
        cost, waits, has_total = 0.0, 0, False
        starts: dict[Buffer, set[int]] = {}  # of what has just been stored
        for statement in statements:
            if isinstance(statement, ir.Map):
                choice = self.choose(statement)
                cost, waits = cost + choice.cost, waits + has_total
                has_total = bool(choice.along and statement.reductions)
                if starts and choice.along and _reads_across_stores(statement, choice.along, starts):
                    cost += wait_for_stores(extent(statement.axes))
                _note_stores(statement.body, starts)
            elif isinstance(statement, ir.Store):
                cost += 1
                _note_stores([statement], starts)
            elif isinstance(statement, ir.For):
                cost += statement.trips * (self.cost(statement.body) + LOOP_STEP)
            elif isinstance(statement, ir.While):
                cost += statement.trips * self.cost([*statement.test, *statement.body])
            elif isinstance(statement, ir.Op):
                cost += op_cost(statement)
            else:
                cost += 1 + sum(map(self.cost, bodies(statement)))
        return cost + waits * wait_for_total(cost)


def _note_stores(statements: Iterable[Statement], starts: dict[Buffer, set[int]]) -> None:
    for store in statements:
        if isinstance(store, ir.Store):
            starts.setdefault(store.buffer, set()).add(store.index.const)


def _reads_across_stores(loop: ir.Map, along: Dim, starts: Mapping[Buffer, set[int]]) -> bool:
    """Would a vector be loaded from parts of several stores, as a stencil's is from a row that has just been made?"""
    loads = (load for load in loop.body if isinstance(load, ir.Load) and load.buffer in starts)
    return any(load.index.stride(along.axis) == 1 and starts[load.buffer] != {load.index.const} for load in loads)


def _hides_latency(loop: ir.Map, choice: Choice) -> bool:
    """Would a second register hide the first's? Not if the masks of the two would have to be packed into one."""
    picks = any(len(each.inits) > 1 for inner in loop.body if isinstance(inner, ir.Map) for each in inner.reductions)
    return not picks and not choice.has_scalar_work and code_size(loop.body) <= LONG_CODE


def _is_one_instruction(combiner: ir.Block) -> bool:
    opcode = plain_opcode(combiner)
    return opcode == "add" or (opcode is not None and combiner.results[0].dtype.is_integer)


def _widest(loop: ir.Map, varying: Collection[Value | Var]) -> int:
    """The bytes of a lane. A result that is widened only to be stored is too little of the work to count."""
    stored = {s.value for s in loop.body if isinstance(s, ir.Store)} if not is_straight(loop.body) else set()
    widened = {value for value in stored if isinstance(value, ir.Op) and value.opcode == "convert"}
    return max((x.dtype.itemsize for x in varying if isinstance(x, Value) and x not in widened), default=4)


@dataclass(eq=False, repr=False)
class _VectorCost:
    """The cost of one register's worth of iterations, which is infinite if they cannot run in step."""

    axis: Var
    varying: Mapping[Value | Var, object]
    lanes: int
    local: Sequence[Buffer]
    tiled: Collection[Buffer]
    bound: set[Var]  # to data, so that the next step's loads will not be beside this one's
    has_scalar_work: bool = False

    def cost(self, statements: Sequence[Statement]) -> float:
        """Stores that fill the gaps between each other's lanes, as the parts of a complex number do, become one."""
        stores = [s for s in statements if isinstance(s, ir.Store) and self._stride(s.index) in _INTERLEAVED]
        if not stores:
            return sum(map(self._statement, statements))
        places = {s: (s.buffer, s.index - s.index.const) for s in stores}
        counts = Counter(places.values())
        joined = {s for s, place in places.items() if counts[place] == self._stride(s.index)}
        return sum(3 if statement in joined else self._statement(statement) for statement in statements)

    def _stride(self, index: Index) -> int | None:
        for var in index.vars:
            if var in self.varying and var is not self.axis:
                return None
        return index.stride(self.axis)

    def _statement(self, statement: Statement) -> float:
        match statement:
            case ir.Op():
                return op_cost(statement)
            case ir.Load() | ir.Store() if statement.buffer in self.tiled and self._stride(statement.index):
                return 1
            case ir.Load() | ir.Store() if statement.buffer in self.local:
                return 1 if self._stride(statement.index) == 0 else self._by_lane(2)
            case ir.Load():
                stride = self._stride(statement.index)
                if stride is None or (abs(stride) > 4 and not self.bound.isdisjoint(statement.index.vars)):
                    return self._by_lane(2) + 3 * len(statement.index.divisions())
                if stride in _INTERLEAVED and statement.dtype.itemsize < 4:  # a few shuffles sort out many lanes
                    return 2 * stride - 1
                return {0: 1, 1: 1, -1: 2, 2: 3}.get(stride) or self._by_lane(1) + 1
            case ir.Store():
                return self._store(statement.index)
            case ir.Accumulate():
                parts, stride = len(statement.buffers), self._stride(statement.indices[0])
                return _NEVER if stride == 0 else parts * (3 if stride in (1, parts) else self._by_lane(3))
            case ir.Map():
                return extent(statement.axes) * (self.cost(statement.body) + len(statement.reductions) + LOOP_STEP)
            case ir.For():
                if statement.through_memory or (statement.limit and self._stride(statement.limit) != 0):
                    return _NEVER
                return statement.trips * (self.cost(statement.body) + LOOP_STEP)
            case ir.While() if not statement.may_not_end and self._only_changes_locals(statement):
                return statement.trips * self.cost([*statement.test, *statement.body])
            case ir.Prefetch():  # it takes one address, and a lane's copy of a buffer has its own
                is_copied = statement.buffer in self.local or statement.buffer in self.tiled
                return _NEVER if is_copied or self._stride(statement.index) != 0 else 1
            case ir.If() | ir.While() | ir.Sort() | ir.Call():
                return _NEVER
        return 1

    def _only_changes_locals(self, loop: ir.While) -> bool:
        """Then it can go on until every lane has finished, with the stores of the others undone."""
        stores_locals = all(is_pure(s) or (isinstance(s, ir.Store) and s.buffer in self.local) for s in loop.body)
        return stores_locals and all(map(is_pure, loop.test))

    def _store(self, index: Index) -> float:
        stride = self._stride(index)
        if stride == 0:
            return _NEVER  # lanes would meet there
        if stride is None:
            return self._by_lane(2) + 3 * len(index.divisions())
        return {1: 1, -1: 2}.get(stride) or self._by_lane(2)

    def _by_lane(self, cost: int) -> int:
        self.has_scalar_work = True
        return cost * self.lanes
