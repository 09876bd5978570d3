"""Runs whatever follows a contraction's sum, on each tile as soon as that is complete.

A symmetric product skips the tiles above the diagonal, and runs the epilogue for those from the tiles below.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from fusewright.ir.indexing import Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size
from fusewright.ir.kernel.contraction import Contraction
from fusewright.ir.kernel.ir import Buffer, Value
from fusewright.ir.targets import CACHE_LINE
from fusewright.passes.cost import contractions as cost
from fusewright.passes.schedule.cpu.contractions.factors import Factors
from fusewright.passes.schedule.cpu.scheduler import Scheduler
from fusewright.passes.schedule.cpu.transposes import covering, transposed
from fusewright.passes.schedule.dims import volume
from fusewright.passes.schedule.serial import Serial


class Tile(NamedTuple):
    """It is due to start at `row` and `column`, but starts at `top` and `left` so as not to pass the end."""

    panel: Index  # these two count within the task
    number: Index
    row: Index
    top: Index
    column: Index
    left: Index
    width: int


class Epilogue:
    def __init__(self, scheduler: Scheduler, loop: ir.Map, found: Contraction, factors: Factors, may_repeat: bool):
        self._scheduler, self._builder, self._serial = scheduler, scheduler.builder, Serial(scheduler.builder)
        self._total, self._factors, chosen, sizes = found.total, factors, factors.chosen, factors.sizes
        self._height, self._width, self._rows = sizes.height, sizes.width, volume(chosen.rows)
        self._statements = [statement for statement in loop.body if statement is not found.inner]
        accesses, code = sum(isinstance(s, ir.Load | ir.Store) for s in self._statements), code_size(self._statements)
        is_plain = found.word == 1 and isinstance(found.inner.reductions[0].inits[0], ir.Const)
        self._mirrors = is_plain and sizes.mirrors(found.depth, accesses) and chosen.is_symmetric()
        ends_in_rows = [dim.axis for dim in chosen.rows] == [loop.axes[-1]]
        self._side = sizes.square(accesses, code) if ends_in_rows and may_repeat and not self._mirrors else 0
        self._is_short = code <= cost.SHORT_EPILOGUE and not (chosen.is_turned or self._mirrors)
        is_direct = not (chosen.is_turned or self._mirrors or any(isinstance(s, ir.Bind) for s in self._statements))
        accessed = [s for s in self._statements if is_direct and isinstance(s, ir.Load | ir.Store)]
        self._fetched = [
            access
            for access in accessed
            if access.index.stride(chosen.columns.axis) == 1 and sizes.fetches_beside(access.buffer.byte_size)
        ]

    def fetch_below(self, tile: Tile) -> None:
        """What it will read and write for the next tile down. No prefetcher follows several rows in one page."""
        if not self._fetched:
            return
        with self._serial.counting(self._height) as number:
            self._factors.set_row(tile.row + self._height + number)
            self._factors.set_column(tile.left)
            for access in self._fetched:
                buffer, first = self._scheduler.address(access.buffer, access.index)
                for offset in range(0, tile.width, CACHE_LINE // buffer.dtype.itemsize):
                    self._builder.prefetch(buffer, first + offset)

    def if_needed(self, row: Index, column: Index) -> AbstractContextManager[None]:
        """Unless that row's part of the panel at that column is a mirror image."""
        if not self._mirrors:
            return nullcontext()
        return self._builder.when(self._builder.within(row - column, (row - column).hi + 1))

    def in_lanes(self, tile: Tile, write: Callable[[Index], None]) -> None:
        """One for each of its columns, if it is needed."""

        def lanes(loop: ir.Map) -> None:
            self._factors.set_column(tile.left + (lane := loop.axes[0].index))
            write(lane)

        with self.if_needed(tile.row + self._height - 1, tile.column):
            self._scheduler.in_lanes(tile.width, lanes)

    def takes_registers(self, tile: Tile) -> bool:
        return self._is_short and tile.top is tile.row

    def from_registers(self, tile: Tile, sums: Sequence[Value]) -> None:
        for number, total in enumerate(sums):
            self._run(tile.row + number, total)

    def from_memory(self, tile: Tile, sums: Buffer, first: Index) -> None:
        def each_row(lane: Index) -> None:
            with self._serial.counting(self._height, self._rows - tile.row) as number:
                row = tile.row + number
                total = self._builder.load(sums, first + (row - tile.top) * tile.width + lane)
                with self.if_needed(row, tile.column):
                    self._run(row, total)
                if self._mirrors and tile.width == self._width:
                    with self.if_needed(row, tile.column + tile.width):
                        self._factors.set_column(row)
                        self._run(tile.left + lane, total)

        if 0 < self._side <= tile.width:
            self._turned_back(tile, sums, first)
        else:
            self.in_lanes(tile, each_row)

    def _turned_back(self, tile: Tile, sums: Buffer, first: Index) -> None:
        """With the tile's rows in lanes, as they lie in the result."""
        builder, side = self._builder, self._side
        square = Buffer(sums.dtype, side * side, "square")

        def turn(loop: ir.Map) -> None:
            lane, rows = loop.axes[0].index, (min(number, self._height - 1) for number in range(side))
            vectors = [builder.load(sums, first + row * tile.width + left + lane) for row in rows]
            for number, vector in enumerate(transposed(builder, vectors)):
                builder.store(square, lane + number * side, vector)

        def run(loop: ir.Map) -> None:
            lane = loop.axes[0].index
            self._run(tile.top + lane, builder.load(square, column * side + lane))

        with covering(builder, side, tile.width) as left:
            self._scheduler.in_lanes(side, turn)
            with self._serial.counting(side) as column:
                self._factors.set_column(tile.left + left + column)
                self._scheduler.in_lanes(self._height, run)

    def _run(self, row: Index, total: Value) -> None:
        self._factors.set_row(row)
        self._scheduler.values[self._total] = total
        self._scheduler.run(self._statements)
