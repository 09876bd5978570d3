"""Reads a contraction's factors, where they lie or from copies that are packed in the order in which tiles use them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from fusewright.ir.indexing import ZERO, Index, delinearize, linearize
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.ir import Buffer, Value
from fusewright.ir.targets import CACHE_LINE
from fusewright.passes.cost.tiles import PANELS_AHEAD, Sizes, Stretch
from fusewright.passes.schedule.cpu.contractions.orientations import Factor, Orientation
from fusewright.passes.schedule.cpu.contractions.words import Runs
from fusewright.passes.schedule.cpu.scheduler import Scheduler
from fusewright.passes.schedule.cpu.transposes import covering, moved_back, transposed
from fusewright.passes.schedule.dims import Dim, ceil_div, volume
from fusewright.passes.schedule.serial import Serial


class Factors:
    """Positions in the depth count from the start of the slab, which is `done` steps of the outermost dim along."""

    def __init__(self, scheduler: Scheduler, chosen: Orientation, depth: list[Dim], sizes: Sizes) -> None:
        self._scheduler, self._builder, self._serial = scheduler, scheduler.builder, Serial(scheduler.builder)
        self.chosen, self._depth, self.sizes = chosen, depth, sizes
        self.extents = [sizes.slab or depth[0].extent, *(dim.extent for dim in depth[1:])]
        self.terms = math.prod(self.extents)
        self._are_rows_near = chosen.across.runs_along(depth[-1])
        # If these were powers of two, all the rows or all the strips would meet in the cache.
        self._row = self.terms | sizes.lanes
        self._strip = self._row * sizes.height if self._are_rows_near else self.terms * sizes.height | sizes.lanes
        self.done = ZERO
        self._ahead: list[tuple[Buffer, Index, int]] = []  # where to fetch from, and how much for each term

    def rows_of(self, tile: Index) -> tuple[Index, Index]:
        """Its first row, and the first that it computes: the last tile moves up, over rows that are already done."""
        row = tile * self.sizes.height
        return row, moved_back(self._builder, row, self.sizes.height, volume(self.chosen.rows))

    def left_of(self, column: Index, width: int) -> Index:
        """Where the panel at that column starts. The last may move back over columns that are done."""
        columns = volume([*self.chosen.panels, self.chosen.columns])
        if width == self.sizes.rest:
            return ZERO + columns - width
        return column if self.sizes.rest else moved_back(self._builder, column, width, columns)

    def set_row(self, row: Index) -> None:
        self._scheduler.set(self.chosen.rows, delinearize(row, [dim.extent for dim in self.chosen.rows]))

    def set_column(self, column: Index) -> None:
        dims = [*self.chosen.panels, self.chosen.columns]
        self._scheduler.set(dims, delinearize(column, [dim.extent for dim in dims]))

    def set_depth(self, position: Sequence[Index]) -> Index:
        """Gives the number of that term in its slab."""
        self._scheduler.set(self._depth, [self.done + position[0], *position[1:]])
        return linearize(position, self.extents)

    def read(self, factor: Factor) -> Value:
        self._scheduler.run(factor.statements)
        return self._scheduler.value(factor.value)

    def aim(self, first_tile: Index, tiles: int, column: Index, panels: int, tile: Index, panel: Index) -> None:
        """A task's tiles take turns to fetch the stretch of each factor that follows the one which they read."""
        sizes, chosen, self._ahead = self.sizes, self.chosen, []
        turn, turns = tile * panels + panel, tiles * panels
        if sizes.next_rows is Stretch.POINTS:
            pace = ceil_div(sizes.height, panels)
            self.set_row((first_tile + tile + 1) * sizes.height + panel * pace % sizes.height)
            self._aim(chosen.across, ZERO, pace)
        elif sizes.next_rows:
            self.set_row(ZERO)
            self._aim_past(chosen.across, volume(chosen.rows), turn, turns)
        if sizes.next_columns:
            self.set_column(column)
            columns = panels * sizes.width if sizes.next_columns is Stretch.POINTS else chosen.columns.extent
            self._aim_past(chosen.along, columns, turn, turns)

    def _aim_past(self, factor: Factor, points: int, turn: Index, turns: int) -> None:
        pace = ceil_div(points, turns)
        self._aim(factor, (turn * pace % points + points) * self.terms, pace)

    def _aim(self, factor: Factor, offset: Index, pace: int) -> None:
        assert factor.source
        self.set_depth([ZERO] * len(self._depth))
        buffer, first = self._scheduler.address(factor.source.buffer, factor.source.index)
        self._ahead.append((buffer, first + offset, pace))

    def fetch_ahead(self, term: Index) -> None:
        for buffer, first, pace in self._ahead:
            self._builder.prefetch(buffer, first + term * pace)

    def fetch_stream(self, left: Index, lane: Index, tile: Index) -> None:
        """The tiles share out the lines that this term has in a panel further on."""
        load = self.chosen.along.source
        assert load
        self.set_column(left)
        self.read(self.chosen.along)  # which defines whatever its address is made from
        buffer, first = self._scheduler.address(load.buffer, load.index)
        self.set_column(left + lane)
        first += PANELS_AHEAD * self.sizes.width
        line = CACHE_LINE // buffer.dtype.itemsize
        lines = ceil_div(self.sizes.width, line)
        each = ceil_div(lines, self.sizes.tiles)
        for number in range(each):
            self._builder.prefetch(buffer, first + (tile * each + number) % lines * line)

    def pack_columns(self, column: Index, panels: int, limit: Index, width: int) -> Buffer:
        """As [panel, term, column]."""
        along, serial = self.chosen.along, self._serial
        packed = Buffer(along.value.dtype, panels * self.terms * width, "panels")

        def copy(panel: Index, position: Sequence[Index], loop: ir.Map) -> None:
            lane = loop.axes[0].index
            self.set_column(self.left_of(column + panel * width, width) + lane)
            offset = (panel * self.terms + self.set_depth(position)) * width + lane
            self._builder.store(packed, offset, self.read(along))

        # The inner loop is the one that reads on through memory.
        if side := self.chosen.square(min(width, self.terms), self.sizes.lanes):
            with serial.counting(panels, limit) as panel:
                left = self.left_of(column + panel * width, width)
                self._transpose_panel(packed, panel * self.terms * width, left, width, side)
        elif along.runs_along(self.chosen.columns):
            with serial.over(self.extents) as position, serial.counting(panels, limit) as panel:
                self._scheduler.in_lanes(width, functools.partial(copy, panel, position))
        else:
            with serial.counting(panels, limit) as panel, serial.over(self.extents) as position:
                self._scheduler.in_lanes(width, functools.partial(copy, panel, position))
        return packed

    def _transpose_panel(self, packed: Buffer, start: Index, column: Index, width: int, side: int) -> None:
        builder, along = self._builder, self.chosen.along
        joined = along.depth[0].extent // self._depth[0].extent  # this factor may see fewer and longer dims
        extents = [self.extents[0] * joined, *(dim.extent for dim in along.depth[1:])]

        def square(loop: ir.Map) -> None:
            lane, vectors = loop.axes[0].index, []
            position = [*outer, near + lane]
            self._scheduler.set(along.depth, [self.done * joined + position[0], *position[1:]])
            for number in range(side):
                self.set_column(column + left + number)
                vectors.append(self.read(along))
            for number, vector in enumerate(transposed(builder, vectors)):
                builder.store(packed, start + linearize([*outer, near + number], extents) * width + left + lane, vector)

        with (
            covering(builder, side, width) as left,
            self._serial.over(extents[:-1]) as outer,
            covering(builder, side, extents[-1]) as near,
        ):
            self._scheduler.in_lanes(side, square)

    def place_in_strips(self, tile: Index, row: Index, term: Index) -> Index:
        """As [tile, row, term] if that is how the factor lies, and otherwise as [tile, term, row]."""
        inside = row * self._row + term if self._are_rows_near else term * self.sizes.height + row
        return tile * self._strip + inside

    def runs_in_strips(self, first_tile: Index, tiles: int) -> Runs:
        """Those that `pack_rows` fills."""
        height, limit = self.sizes.height, self.sizes.tiles - first_tile
        if self._are_rows_near:
            return Runs(tiles * height, limit * height, self._row, self.terms)
        return Runs(tiles, limit, self._strip, self.terms * height)

    def pack_rows(self, first_tile: Index, tiles: int) -> Buffer:
        across, serial, height = self.chosen.across, self._serial, self.sizes.height
        strips = Buffer(across.value.dtype, tiles * self._strip, "strips")
        limit = self.sizes.tiles - first_tile

        def copy(tile: Index, row: Index, position: Sequence[Index]) -> None:
            self.set_row(self.rows_of(first_tile + tile)[1] + row)
            self._builder.store(strips, self.place_in_strips(tile, row, self.set_depth(position)), self.read(across))

        def row_by_row(loop: ir.Map) -> None:
            with serial.over(self.extents) as position, serial.counting(tiles, limit) as tile:
                copy(tile, loop.axes[0].index, position)

        def tile_by_tile(loop: ir.Map) -> None:
            with serial.counting(tiles, limit) as tile, serial.over(self.extents) as position:
                copy(tile, loop.axes[0].index, position)

        if self._are_rows_near:
            *outer, length = self.extents
            width = min(length, 2 * self.sizes.lanes)
            with (
                serial.counting(tiles, limit) as tile,
                serial.over([height, *outer]) as (row, *position),
                covering(self._builder, width, length) as first,
            ):
                self._scheduler.in_lanes(width, lambda loop: copy(tile, row, [*position, first + loop.axes[0].index]))
        elif len(self.chosen.rows) > 1 and across.is_load:  # lanes would work out each place anew for each term
            with serial.counting(tiles, limit) as tile, serial.over(self.extents) as position:
                for number in range(height):
                    copy(tile, ZERO + number, position)
        else:
            is_contiguous = len(self.chosen.rows) == 1 and across.runs_along(self.chosen.rows[0])
            self._scheduler.in_lanes(height, row_by_row if is_contiguous else tile_by_tile)
        return strips
