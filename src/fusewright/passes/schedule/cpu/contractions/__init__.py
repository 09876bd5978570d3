"""Tiles a contraction: a block of sums stays in registers while both factors stream past it.

The factor that varies along the columns is packed into panels as wide as the tile, a cache's worth at a time, if it is
reused or scattered and is not packed already. The other is read where it lies, an element for each row of a tile,
unless its terms are far apart or have to be computed. What is read from memory in one stretch is fetched ahead.
Whatever follows the sum is the epilogue, and runs on each tile as soon as that is complete.

Two kinds of product go in slabs of terms, between which the sums wait in a buffer: one that is too deep for its panels
to fit the cache, and one with few rows, whose time goes on fetching the other factor. That is then streamed, a few of
its rows at a time from end to end, which is an order that a prefetcher can follow. The sums are the same in every case.

A symmetric product skips the tiles above the diagonal, and runs the epilogue for those from the tiles below.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from fusewright.ir.graph.dtypes import S64
from fusewright.ir.indexing import ZERO, Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size, effects, is_straight
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.contraction import Contraction
from fusewright.ir.kernel.ir import Buffer, Value
from fusewright.passes.cost import contractions as cost
from fusewright.passes.schedule.cpu.contractions.factors import Factors
from fusewright.passes.schedule.cpu.contractions.orientations import Factor, orient
from fusewright.passes.schedule.cpu.contractions.words import multiply_by_words as multiply_by_words
from fusewright.passes.schedule.cpu.looping import in_last
from fusewright.passes.schedule.cpu.scheduler import Scheduler
from fusewright.passes.schedule.cpu.transposes import covering, transposed
from fusewright.passes.schedule.dims import ceil_div, dims_of, volume
from fusewright.passes.schedule.serial import Serial, fold


def pays(loop: ir.Map, found: Contraction, is_hot: bool) -> bool:
    after = [statement for statement in loop.body if statement is not found.inner]
    return is_straight(after) and cost.pays_to_tile(found, is_hot)


def write(scheduler: Scheduler, loop: ir.Map, found: Contraction, outer: Serial) -> None:
    _Tiling(scheduler, loop, found).write(outer)


def _not_below_zero(builder: Builder, index: Index) -> Index:
    if index.lo >= 0:
        return index
    return builder.bind(builder.op("maximum", S64, builder.index_value(index, S64), ir.const(S64, 0)), 0, index.hi)


class _Task(NamedTuple):
    """Some tiles' rows, against `limit` panels of one width that start at `column`, which are at most `panels`."""

    column: Index
    panels: int
    limit: Index
    width: int
    first_tile: Index
    tiles: int


class _Tile(NamedTuple):
    panel: Index  # these two count within the task
    number: Index
    row: Index
    top: Index
    column: Index
    left: Index
    lane: Index
    width: int


class _Tiling:
    def __init__(self, scheduler: Scheduler, loop: ir.Map, found: Contraction) -> None:
        self._scheduler, self._builder, self._serial = scheduler, scheduler.builder, Serial(scheduler.builder)
        self._found, self._dtype = found, found.total.dtype
        self._chosen, self._depth = orient(loop, found, scheduler.target), dims_of(found.inner)
        is_symmetric, done = self._chosen.is_symmetric(), effects(loop.body)
        may_overlap = set(done.reads).isdisjoint(done.writes)
        self._sizes = self._chosen.sizes(self._depth, self._dtype.itemsize, scheduler.target, may_overlap)
        self._factors = Factors(scheduler, self._chosen, self._depth, self._sizes)
        self._init = Factor(found.inner.reductions[0].inits[0], loop, found.inner)
        self._epilogue = [statement for statement in loop.body if statement is not found.inner]
        accesses = sum(isinstance(statement, ir.Load | ir.Store) for statement in self._epilogue)
        is_plain = found.word == 1 and isinstance(self._init.value, ir.Const)
        self._mirrors = is_plain and self._sizes.mirrors(found.depth, accesses) and is_symmetric
        ends_in_rows = self._chosen.rows[-1].axis is loop.axes[-1] and len(self._chosen.rows) == 1
        may_turn = self._chosen.is_turned and ends_in_rows and may_overlap and not self._mirrors
        self._side = self._sizes.square(accesses, code_size(self._epilogue)) if may_turn else 0

    def write(self, outer: Serial) -> None:
        sizes, batch = self._sizes, self._chosen.batch
        blocks, band = sizes.task(outer.wanted)
        block = ceil_div(sizes.panels, blocks)

        def run(task: _Task) -> None:
            with self._if_needed((task.first_tile + task.tiles) * sizes.height - 1, task.column):
                (self._in_slabs if sizes.slab else self._sweep)(task)

        extents = [*(dim.extent for dim in batch), blocks, ceil_div(sizes.tiles, band)]
        with outer.over(extents) as (*position, block_number, band_number):
            self._scheduler.set(batch, position)
            # Blocks differ by a panel at most, so each thread's stretch of them has the same work.
            first, end = ((number * sizes.panels + blocks - 1) // blocks for number in (block_number, block_number + 1))
            run(_Task(first * sizes.width, block, end - first, sizes.width, band_number * band, band))
            if sizes.rest:
                with in_last(self._builder, block_number, blocks):
                    run(_Task(ZERO + sizes.panels * sizes.width, 1, ZERO + 1, sizes.rest, band_number * band, band))

    def _sweep(self, task: _Task) -> None:
        packed, kept = self._pack_columns(task), Buffer(self._dtype, self._sizes.height * task.width, "tile")

        def whole(tile: _Tile) -> None:
            sums = self._advance(tile._replace(number=ZERO), self._inits(tile), packed, strip)
            is_plain = tile.top is tile.row and not (self._chosen.is_turned or self._mirrors)
            if is_plain and code_size(self._epilogue) <= cost.SHORT_EPILOGUE:
                for number, total in enumerate(sums):
                    self._finish(tile.row + number, total)
                return
            self._keep(kept, tile.lane, tile, sums)
            if not self._turns_back(task):
                self._finish_tile(kept, tile.lane, tile)

        with self._serial.counting(task.tiles, self._sizes.tiles - task.first_tile) as number:
            strip = self._factors.pack_rows(task.first_tile + number, 1) if self._packs_rows(task) else None
            with self._serial.counting(task.panels, task.limit) as panel:
                self._aim(task, panel, task.first_tile + number)
                self._in_lanes(task, panel, number, whole)
                if self._turns_back(task):
                    self._finish_turned(kept, ZERO, self._tile(task, panel, number))

    def _aim(self, task: _Task, panel: Index, tile: Index) -> None:
        if self._sizes.fetches_panels:
            self._factors.aim_at_panels(task.column + task.limit * task.width, tile * task.panels + panel)
        elif self._sizes.fetches_rows:
            self._factors.aim_at_rows(tile + 1, panel, task.panels)

    def _in_slabs(self, task: _Task) -> None:
        builder, sizes, width = self._builder, self._sizes, task.width
        sums = Buffer(self._dtype, task.panels * task.tiles * sizes.height * width, "sums")

        def place(tile: _Tile) -> Index:
            return (tile.panel * task.tiles + tile.number) * sizes.height * width + tile.lane

        @contextmanager
        def tiles() -> Iterator[tuple[Index, Index]]:
            counts = task.tiles, sizes.tiles - task.first_tile
            with self._serial.counting(task.panels, task.limit) as panel, self._serial.counting(*counts) as number:
                yield panel, number

        def each_tile(write: Callable[[_Tile], None]) -> None:
            with tiles() as (panel, number):
                self._in_lanes(task, panel, number, write)

        def advance(tile: _Tile) -> None:
            so_far = [builder.load(sums, place(tile) + number * width) for number in range(sizes.height)]
            self._keep(sums, place(tile), tile, self._advance(tile, so_far, packed, strips, end))

        each_tile(lambda tile: self._keep(sums, place(tile), tile, self._inits(tile)))
        slabs = ceil_div(self._depth[0].extent, sizes.slab)
        with builder.loop(ir.axis(slabs), through_memory=True) as loop:
            # The first slab is the short one, so that each can be packed whole.
            end = self._depth[0].extent - (slabs - 1 - loop.axis.index) * sizes.slab
            self._factors.done = _not_below_zero(builder, end - sizes.slab)
            packed = self._pack_columns(task)
            strips = self._factors.pack_rows(task.first_tile, task.tiles) if self._packs_rows(task) else None
            each_tile(advance)
        if self._turns_back(task):
            with tiles() as (panel, number):
                self._finish_turned(sums, place(tile := self._tile(task, panel, number)), tile)
        else:
            each_tile(lambda tile: self._finish_tile(sums, place(tile), tile))

    def _turns_back(self, task: _Task) -> bool:
        return 0 < self._side <= task.width

    def _packs_rows(self, task: _Task) -> bool:
        return self._sizes.packs_rows and (task.panels > 1 or self._chosen.across.runs_along(self._depth[-1]))

    def _pack_columns(self, task: _Task) -> Buffer | None:
        if not self._sizes.packs_columns:
            return None
        return self._factors.pack_columns(task.column, task.panels, task.limit, task.width)

    def _tile(self, task: _Task, panel: Index, number: Index) -> _Tile:
        row, top = self._factors.rows_of(task.first_tile + number)
        column = task.column + panel * task.width
        return _Tile(panel, number, row, top, column, self._factors.left_of(column, task.width), ZERO, task.width)

    def _in_lanes(self, task: _Task, panel: Index, number: Index, write: Callable[[_Tile], None]) -> None:
        tile = self._tile(task, panel, number)

        def lanes(loop: ir.Map) -> None:
            lane = loop.axes[0].index
            self._factors.set_column(tile.left + lane)
            write(tile._replace(lane=lane))

        with self._if_needed(tile.row + self._sizes.height - 1, tile.column):
            self._scheduler.in_lanes(task.width, lanes)

    def _if_needed(self, row: Index, column: Index) -> AbstractContextManager[None]:
        """Unless that row's part of the panel at that column is a mirror image."""
        if not self._mirrors:
            return nullcontext()
        return self._builder.when(self._builder.within(row - column, (row - column).hi + 1))

    def _inits(self, tile: _Tile) -> list[Value]:
        inits = []
        for number in range(self._sizes.height):
            self._factors.set_row(tile.top + number)
            inits.append(self._factors.read(self._init))
        return inits

    def _advance(
        self, tile: _Tile, sums: list[Value], packed: Buffer | None, strips: Buffer | None, end: Index | None = None
    ) -> list[Value]:
        """The sums after all the terms of a slab."""
        builder, factors, chosen = self._builder, self._factors, self._chosen

        def accumulate(position: Sequence[Index], sums: list[Value]) -> list[Value]:
            if len(position) < len(factors.extents):
                unrolled = 3 if len(position) == len(factors.extents) - 1 else 1
                limit = None if position else end
                count = factors.extents[len(position)]
                return fold(builder, count, sums, lambda n, s: accumulate([*position, n], s), unrolled, limit)
            term, added = factors.set_depth(position), []
            factors.fetch_ahead(term)
            offset = (tile.panel * factors.terms + term) * tile.width + tile.lane
            if self._sizes.fetches_stream:
                factors.fetch_stream(tile.left, tile.lane, tile.number)
            along = builder.load(packed, offset) if packed else factors.read(chosen.along)
            for number, total in enumerate(sums):
                factors.set_row(tile.top + number)
                offset = factors.place_in_strips(tile.number, ZERO + number, term)
                across = builder.load(strips, offset) if strips else factors.read(chosen.across)
                added.append(self._add_product(total, across, along))
            return added

        return accumulate([], sums)

    def _add_product(self, total: Value, across: Value, along: Value) -> Value:
        product, op = self._found.product, self._builder.op
        if product.opcode == "multiply":
            return op("add", self._dtype, total, op("multiply", self._dtype, across, along, detail=product.detail))
        factors = (across, along) if product.args[0] is self._chosen.across.value else (along, across)
        return op(product.opcode, self._dtype, *factors, total, detail=product.detail)

    def _keep(self, buffer: Buffer, first: Index, tile: _Tile, sums: list[Value]) -> None:
        for number, total in enumerate(sums):
            self._builder.store(buffer, first + number * tile.width, total)

    def _finish_tile(self, sums: Buffer, first: Index, tile: _Tile) -> None:
        with self._serial.counting(self._sizes.height, volume(self._chosen.rows) - tile.row) as number:
            row = tile.row + number
            total = self._builder.load(sums, first + (row - tile.top) * tile.width)
            with self._if_needed(row, tile.column):
                self._finish(row, total)
            if self._mirrors and tile.width == self._sizes.width:
                with self._if_needed(row, tile.column + tile.width):
                    self._factors.set_column(row)
                    self._finish(tile.left + tile.lane, total)

    def _finish_turned(self, sums: Buffer, first: Index, tile: _Tile) -> None:
        """With the tile's rows in lanes, as they lie in the result."""
        builder, side, height = self._builder, self._side, self._sizes.height
        square = Buffer(self._dtype, side * side, "square")

        def turn(loop: ir.Map) -> None:
            lane = loop.axes[0].index
            rows = [builder.load(sums, first + min(n, height - 1) * tile.width + left + lane) for n in range(side)]
            for number, vector in enumerate(transposed(builder, rows)):
                builder.store(square, lane + number * side, vector)

        def finish(loop: ir.Map) -> None:
            lane = loop.axes[0].index
            self._finish(tile.top + lane, builder.load(square, column * side + lane))

        with covering(builder, side, tile.width) as left:
            self._scheduler.in_lanes(side, turn)
            with self._serial.counting(side) as column:
                self._factors.set_column(tile.left + left + column)
                self._scheduler.in_lanes(height, finish)

    def _finish(self, row: Index, total: Value) -> None:
        self._factors.set_row(row)
        self._scheduler.values[self._found.total] = total
        self._scheduler.run(self._epilogue)
