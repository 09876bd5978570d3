"""Tiles a contraction: a block of sums stays in registers while both factors stream past it.

The factor that varies along the columns is packed into panels as wide as the tile, a cache's worth at a time.
The other is read where it lies, one element for each row of the tile, unless its elements are far apart.
Whatever follows the sum is the epilogue, and runs on each tile as soon as that is complete.

With few rows, the time goes on fetching the other factor. If that is large it is streamed instead: a few of its rows at
a time, from end to end, which is an order that a prefetcher can follow. The sums are the same either way.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fusewright.indexing import ZERO, Index, delinearize, linearize
from fusewright.loops import ir
from fusewright.loops.analysis import code_size, extent, is_straight
from fusewright.loops.contraction import Contraction
from fusewright.loops.ir import Buffer, Value
from fusewright.schedule.cpu.looping import in_last
from fusewright.schedule.cpu.orientations import Factor, orient
from fusewright.schedule.cpu.transposes import covering, moved_back, transposed
from fusewright.schedule.dims import ceil_div, dims_of, even_block, volume
from fusewright.schedule.serial import Serial, fold

if TYPE_CHECKING:
    from fusewright.schedule.cpu.scheduler import Scheduler

_LEAST_PRODUCTS = 2048
_SHORT_EPILOGUE = 6
_LIGHT_FACTOR = 12
_MOST_ROWS = 8
_FEW_ROWS = 48
_STREAMS = 16
_SHORTEST_RUN, _LONGEST_RUN = 1024, 8192  # bytes of a row that a task streams
_TILES_PER_PACKING = 12  # a task that packs for itself should use its panels at least this often


def pays(loop: ir.Map, found: Contraction, is_hot: bool) -> bool:
    after = [statement for statement in loop.body if statement is not found.inner]
    is_wide = loop.axes[-1].extent * found.total.dtype.itemsize >= 16 or len(found.columns) > 1 or found.is_tall
    products = extent(loop.axes) * extent(found.inner.axes)
    return is_straight(after) and is_wide and (is_hot or products >= _LEAST_PRODUCTS)


def write(scheduler: Scheduler, loop: ir.Map, found: Contraction, outer: Serial) -> None:
    _Tiling(scheduler, loop, found).write(outer)


class _Tiling:
    def __init__(self, scheduler: Scheduler, loop: ir.Map, found: Contraction) -> None:
        self._scheduler = scheduler
        self._builder = scheduler.builder
        self._serial = Serial(scheduler.builder)
        self._found = found
        self._dtype = found.total.dtype
        self._orientation = chosen = orient(loop, found, scheduler.target)
        self._batch, self._rows, self._columns = chosen.batch, chosen.rows, chosen.columns
        self._across, self._along = chosen.across, chosen.along
        self._init = Factor(found.inner.reductions[0].inits[0], loop, found.inner)
        self._depth = dims_of(found.inner)
        self._epilogue = [statement for statement in loop.body if statement is not found.inner]

        target = scheduler.target
        self._lanes = lanes = target.vector_bytes // self._dtype.itemsize
        rows, columns = volume(self._rows), self._columns.extent
        registers = 4 if target.vector_registers >= 32 or rows <= 2 else 2
        self._width = min(columns, lanes * registers)
        registers = 1 << (ceil_div(self._width, lanes) - 1).bit_length()
        self._height = even_block(rows, min(_MOST_ROWS, (target.vector_registers - registers - 1) // registers))
        self._tiles = ceil_div(rows, self._height)
        self._panels, self._rest = divmod(columns, self._width)

        depth_bytes = volume(self._depth) * self._dtype.itemsize
        is_near = self._along.runs_along(self._columns)
        is_reused = self._tiles > 2 and depth_bytes * columns > target.level1_bytes
        self._packs_columns = is_reused or not is_near or (self._tiles > 1 and not self._along.is_load)
        is_far = self._along.source_bytes > target.level2_bytes and code_size(self._along.statements) <= _LIGHT_FACTOR
        is_long = len(self._depth) == 1 and self._depth[0].extent >= 4 * _STREAMS
        is_wide = columns * self._dtype.itemsize >= 2 * _SHORTEST_RUN
        self._streams = is_near and is_far and is_long and is_wide and rows <= _FEW_ROWS
        is_near = self._across.is_load and self._across.runs_along(self._depth[-1], (1, -1))
        is_near = is_near or depth_bytes * rows <= target.level1_bytes
        self._packs_rows = not is_near and self._panels > 1
        self._block = even_block(self._panels, target.level2_bytes // 2 // (depth_bytes * self._width))

    def write(self, outer: Serial) -> None:
        block, band = self._task_size(outer)
        blocks = ceil_div(self._panels, block)
        sweep = self._stream if self._streams else self._sweep
        extents = [*(dim.extent for dim in self._batch), blocks, ceil_div(self._tiles, band)]
        with outer.over(extents) as (*position, block_number, band_number):
            self._scheduler.set(self._batch, position)
            first = block_number * block
            sweep(first * self._width, block, self._panels - first, self._width, band_number * band, band)
            if self._rest:
                with in_last(self._builder, block_number, blocks):
                    sweep(ZERO + self._panels * self._width, 1, ZERO + 1, self._rest, band_number * band, band)

    def _task_size(self, outer: Serial) -> tuple[int, int]:
        """In panels and in tiles."""
        wanted = ceil_div(ceil_div(outer.wanted, 4 if self._streams else 2), volume(self._batch))
        if self._streams:
            narrowest, widest = (run // (self._width * self._dtype.itemsize) for run in (_SHORTEST_RUN, _LONGEST_RUN))
            return even_block(self._panels, max(narrowest, min(widest, self._panels // wanted))), self._tiles
        narrowest = min(self._block, 4 if self._packs_rows else 2)
        block = even_block(self._panels, max(narrowest, min(self._block, self._panels // wanted)))
        bands = ceil_div(wanted, ceil_div(self._panels, block))
        least = _TILES_PER_PACKING if self._packs_columns else 1
        return block, even_block(self._tiles, max(least, ceil_div(self._tiles, bands)))

    def _sweep(self, column: Index, panels: int, limit: Index, width: int, first_tile: Index, tiles: int) -> None:
        """Some tiles' rows, against some panels of one width that start at `column`."""
        packed = self._pack_columns(column, panels, limit, width) if self._packs_columns else None
        with self._serial.counting(tiles, self._tiles - first_tile) as tile:
            row, top = self._rows_of(first_tile + tile)
            strip = self._pack_rows(top) if self._packs_rows and panels > 1 else None
            with self._serial.counting(panels, limit) as panel:
                tile_at = functools.partial(self._tile, packed, strip, panel, column + panel * width, row, top)
                self._scheduler.in_lanes(width, tile_at)

    def _stream(self, column: Index, panels: int, limit: Index, width: int, first_tile: Index, tiles: int) -> None:
        """Like `_sweep`, but all the tiles advance together, a few steps at a time, with their sums in a buffer."""
        builder, (depth,) = self._builder, self._depth
        sums = Buffer(self._dtype, panels * tiles * self._height * width, "sums")

        def each_tile(write: Callable[[Index, Index, Index], None]) -> None:
            def in_lanes(loop: ir.Map) -> None:
                lane = loop.axes[0].index
                self._scheduler.set([self._columns], [column + panel * width + lane])
                write((panel * tiles + tile) * self._height * width + lane, row, top)

            with self._serial.counting(panels, limit) as panel, self._serial.counting(tiles) as tile:
                row, top = self._rows_of(first_tile + tile)
                self._scheduler.in_lanes(width, in_lanes)

        def keep(first: Index, values: list[Value]) -> None:
            for number, value in enumerate(values):
                builder.store(sums, first + number * width, value)

        def advance(first: Index, row: Index, top: Index) -> None:
            def step(number: Index, totals: list[Value]) -> list[Value]:
                position = self._set_depth([done + number])
                return self._add_products(totals, self._factor(self._along), top, None, position)

            so_far = [builder.load(sums, first + number * width) for number in range(self._height)]
            keep(first, fold(builder, _STREAMS, so_far, step, 1, depth.extent - done))

        each_tile(lambda first, row, top: keep(first, self._inits(top)))
        with builder.loop(ir.axis(ceil_div(depth.extent, _STREAMS)), through_memory=True) as loop:
            done = loop.axis.index * _STREAMS
            each_tile(advance)
        each_tile(lambda first, row, top: self._finish_tile(sums, first, width, row, top))

    def _rows_of(self, tile: Index) -> tuple[Index, Index]:
        """Its first row, and the first that it computes: the last tile moves up, over rows that are already done."""
        row = tile * self._height
        return row, moved_back(self._builder, row, self._height, volume(self._rows))

    def _factor(self, factor: Factor) -> Value:
        self._scheduler.run(factor.statements)
        return self._scheduler.value(factor.value)

    def _set_row(self, row: Index) -> None:
        self._scheduler.set(self._rows, delinearize(row, [dim.extent for dim in self._rows]))

    def _set_depth(self, position: Sequence[Index]) -> Index:
        self._scheduler.set(self._depth, position)
        return linearize(position, [dim.extent for dim in self._depth])

    def _pack_columns(self, column: Index, panels: int, limit: Index, width: int) -> Buffer:
        depth = volume(self._depth)
        packed = Buffer(self._dtype, panels * depth * width, "panels")
        extents = [dim.extent for dim in self._depth]

        def copy(panel: Index, position: Sequence[Index], loop: ir.Map) -> None:
            lane = loop.axes[0].index
            self._scheduler.set([self._columns], [column + panel * width + lane])
            offset = (panel * depth + self._set_depth(position)) * width + lane
            self._builder.store(packed, offset, self._factor(self._along))

        # The inner loop is the one that reads on through memory.
        if side := self._orientation.square(width, self._lanes):
            with self._serial.counting(panels, limit) as panel:
                self._transpose_panel(packed, panel * depth * width, column + panel * width, width, side)
        elif self._along.runs_along(self._columns):
            with self._serial.over(extents) as position, self._serial.counting(panels, limit) as panel:
                self._scheduler.in_lanes(width, functools.partial(copy, panel, position))
        else:
            with self._serial.counting(panels, limit) as panel, self._serial.over(extents) as position:
                self._scheduler.in_lanes(width, functools.partial(copy, panel, position))
        return packed

    def _transpose_panel(self, packed: Buffer, start: Index, column: Index, width: int, side: int) -> None:
        builder, scheduler, dims = self._builder, self._scheduler, self._along.depth
        extents = [dim.extent for dim in dims]

        def square(loop: ir.Map) -> None:
            lane, vectors = loop.axes[0].index, []
            for number in range(side):
                scheduler.set([self._columns, *dims], [column + left + number, *outer, first + lane])
                vectors.append(self._factor(self._along))
            for number, vector in enumerate(transposed(builder, vectors, lane)):
                builder.store(
                    packed, start + linearize([*outer, first + number], extents) * width + left + lane, vector
                )

        with (
            covering(builder, side, width) as left,
            self._serial.over(extents[:-1]) as outer,
            covering(builder, side, extents[-1]) as first,
        ):
            scheduler.in_lanes(side, square)

    def _pack_rows(self, top: Index) -> Buffer:
        strip = Buffer(self._dtype, volume(self._depth) * self._height, "strip")

        def copy(loop: ir.Map) -> None:
            row = loop.axes[0].index
            self._set_row(top + row)
            with self._serial.over([dim.extent for dim in self._depth]) as position:
                offset = self._set_depth(position) * self._height + row
                self._builder.store(strip, offset, self._factor(self._across))

        self._scheduler.in_lanes(self._height, copy)
        return strip

    def _tile(
        self,
        packed: Buffer | None,
        strip: Buffer | None,
        panel: Index,
        column: Index,
        row: Index,
        top: Index,
        loop: ir.Map,
    ) -> None:
        builder, scheduler = self._builder, self._scheduler
        lane, width = loop.axes[0].index, loop.axes[0].extent
        scheduler.set([self._columns], [column + lane])

        def accumulate(position: Sequence[Index], sums: list[Value]) -> list[Value]:
            if len(position) < len(self._depth):
                count = self._depth[len(position)].extent
                is_innermost = len(position) == len(self._depth) - 1
                return fold(builder, count, sums, lambda n, s: accumulate([*position, n], s), 3 if is_innermost else 1)
            step = self._set_depth(position)
            offset = (panel * volume(self._depth) + step) * width + lane
            along = builder.load(packed, offset) if packed else self._factor(self._along)
            return self._add_products(sums, along, top, strip, step)

        sums = accumulate([], self._inits(top))
        if top is row and not self._orientation.is_turned and code_size(self._epilogue) <= _SHORT_EPILOGUE:
            for number, total in enumerate(sums):
                self._finish(row + number, total)
            return
        tile = Buffer(self._dtype, self._height * width, "tile")
        for number, total in enumerate(sums):
            builder.store(tile, lane + number * width, total)
        self._finish_tile(tile, lane, width, row, top)

    def _inits(self, top: Index) -> list[Value]:
        inits = []
        for number in range(self._height):
            self._set_row(top + number)
            inits.append(self._factor(self._init))
        return inits

    def _add_products(
        self, sums: list[Value], along: Value, top: Index, strip: Buffer | None, step: Index
    ) -> list[Value]:
        builder, found, added = self._builder, self._found, []
        for number, total in enumerate(sums):
            self._set_row(top + number)
            across = builder.load(strip, step * self._height + number) if strip else self._factor(self._across)
            product = builder.op("multiply", self._dtype, across, along, detail=found.product.detail)
            added.append(builder.op("add", self._dtype, total, product))
        return added

    def _finish_tile(self, sums: Buffer, first: Index, width: int, row: Index, top: Index) -> None:
        with self._serial.counting(self._height, volume(self._rows) - row) as number:
            self._finish(row + number, self._builder.load(sums, first + (row - top + number) * width))

    def _finish(self, row: Index, total: Value) -> None:
        self._set_row(row)
        self._scheduler.values[self._found.total] = total
        self._scheduler.run(self._epilogue)
