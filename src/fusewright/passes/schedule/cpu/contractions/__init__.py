"""Tiles a contraction: a block of sums stays in registers while both factors stream past it.

The factor that varies along the columns is packed into panels as wide as the tile, a cache's worth at a time, if it is
reused or scattered and is not packed already. The other is read where it lies, an element for each row of a tile,
unless its terms are far apart or have to be computed. What is read from memory in one stretch is fetched ahead.

Two kinds of product go in slabs of terms, between which the sums wait in a buffer: one that is too deep for enough
panels to fit the cache, and one with few rows, whose time goes on fetching the other factor. That is then streamed, a
few of its rows at a time from end to end, which is an order that is easy to foresee. The sums are the same in every
case.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from fusewright.ir.graph.dtypes import PRED, S64
from fusewright.ir.indexing import ZERO, Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, is_straight
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.contraction import Contraction
from fusewright.ir.kernel.ir import Buffer, Value
from fusewright.passes.cost import contractions as cost
from fusewright.passes.schedule.cpu.contractions import words
from fusewright.passes.schedule.cpu.contractions.epilogues import Epilogue, Tile
from fusewright.passes.schedule.cpu.contractions.factors import Factors
from fusewright.passes.schedule.cpu.contractions.orientations import Factor, orient
from fusewright.passes.schedule.cpu.contractions.words import multiply_by_words as multiply_by_words
from fusewright.passes.schedule.cpu.looping import in_last
from fusewright.passes.schedule.cpu.scheduler import Scheduler
from fusewright.passes.schedule.dims import ceil_div, dims_of
from fusewright.passes.schedule.serial import Serial, fold

_UNCHECKED = ir.const(PRED, True)  # such a factor counts as immoderate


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


class _Packed(NamedTuple):
    panels: Buffer | None
    strips: Buffer | None
    opcode: str  # that multiplies them


class _Tiling:
    def __init__(self, scheduler: Scheduler, loop: ir.Map, found: Contraction) -> None:
        self._scheduler, self._builder, self._serial = scheduler, scheduler.builder, Serial(scheduler.builder)
        self._found, self._dtype = found, found.total.dtype
        self._chosen, self._depth = orient(loop, found, scheduler.target), dims_of(found.inner)
        may_overlap = effects(loop.body).may_repeat
        self._sizes = self._chosen.sizes(self._depth, self._dtype.itemsize, scheduler.target, may_overlap)
        self._factors = Factors(scheduler, self._chosen, self._depth, self._sizes)
        self._init = Factor(found.inner.reductions[0].inits[0], loop, found)
        self._epilogue = Epilogue(scheduler, loop, found, self._factors, may_overlap)

    def write(self, outer: Serial) -> None:
        sizes, batch = self._sizes, self._chosen.batch
        blocks, band = sizes.task(outer.wanted)
        block = ceil_div(sizes.panels, blocks)

        def run(task: _Task) -> None:
            with self._epilogue.if_needed((task.first_tile + task.tiles) * sizes.height - 1, task.column):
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
        epilogue, kept = self._epilogue, Buffer(self._dtype, self._sizes.height * task.width, "tile")

        def whole(tile: Tile, packed: _Packed, lane: Index) -> None:
            sums = self._advance(tile._replace(number=ZERO), lane, self._inits(tile), packed)
            if epilogue.takes_registers(tile):
                epilogue.from_registers(tile, sums)
            else:
                self._keep(kept, lane, tile, sums)

        panels, in_columns = self._pack_columns(task)
        with self._serial.counting(task.tiles, self._sizes.tiles - task.first_tile) as number:
            strip, in_rows = self._pack_rows(task, task.first_tile + number, 1)
            with self._serial.counting(task.panels, task.limit) as panel:
                self._aim(task, tile := self._tile(task, panel, number))
                epilogue.fetch_below(tile)
                for opcode in self._opcodes(self._builder.op("or", PRED, in_columns, in_rows)):
                    epilogue.in_lanes(tile, partial(whole, tile, _Packed(panels, strip, opcode)))
                if not epilogue.takes_registers(tile):
                    epilogue.from_memory(tile, kept, ZERO)

    def _aim(self, task: _Task, tile: Tile) -> None:
        self._factors.aim(task.first_tile, task.tiles, task.column, task.panels, tile.number, tile.panel)

    def _in_slabs(self, task: _Task) -> None:
        builder, sizes, width, epilogue = self._builder, self._sizes, task.width, self._epilogue
        sums = Buffer(self._dtype, task.panels * task.tiles * sizes.height * width, "sums")

        @contextmanager
        def each_tile() -> Iterator[tuple[Tile, Index]]:
            """With the place of its sums."""
            tiles, panels = (task.tiles, sizes.tiles - task.first_tile), (task.panels, task.limit)
            outer, inner = (panels, tiles) if sizes.streams else (tiles, panels)
            with self._serial.counting(*outer) as slow, self._serial.counting(*inner) as fast:
                panel, number = (slow, fast) if sizes.streams else (fast, slow)
                yield self._tile(task, panel, number), (slow * inner[0] + fast) * sizes.height * width

        def advance(tile: Tile, place: Index, packed: _Packed, end: Index, lane: Index) -> None:
            so_far = [builder.load(sums, place + number * width + lane) for number in range(sizes.height)]
            self._keep(sums, place + lane, tile, self._advance(tile, lane, so_far, packed, end))

        with each_tile() as (tile, place):
            epilogue.in_lanes(tile, lambda lane: self._keep(sums, place + lane, tile, self._inits(tile)))
        slabs = ceil_div(self._depth[0].extent, sizes.slab)
        flags = [ir.const(PRED, False)] if self._found.is_in_pairs else []
        with builder.loop(ir.axis(slabs), flags, through_memory=True) as loop:
            # The first slab is the short one, so that each can be packed whole.
            end = self._depth[0].extent - (slabs - 1 - loop.axis.index) * sizes.slab
            self._factors.done = _not_below_zero(builder, end - sizes.slab)
            panels, in_columns = self._pack_columns(task)
            strips, in_rows = self._pack_rows(task, task.first_tile, task.tiles)
            is_immoderate = builder.op("or", PRED, in_columns, in_rows)
            for flag in loop.carries:  # an earlier slab may have left a subnormal or a NaN in the sums
                is_immoderate = flag.next = builder.op("or", PRED, flag.current, is_immoderate)
            with each_tile() as (tile, place):
                self._aim(task, tile)
                for opcode in self._opcodes(is_immoderate):
                    epilogue.in_lanes(tile, partial(advance, tile, place, _Packed(panels, strips, opcode), end))
        with each_tile() as (tile, place):
            epilogue.from_memory(tile, sums, place)

    def _pack_columns(self, task: _Task) -> tuple[Buffer | None, Value]:
        """And whether they may be anything but moderate pairs of bf16."""
        if not self._sizes.packs_columns:
            return None, _UNCHECKED
        panels = self._factors.pack_columns(task.column, task.panels, task.limit, task.width)
        length = self._factors.terms * task.width
        return panels, self._any_immoderate(panels, words.Runs(task.panels, task.limit, length, length))

    def _pack_rows(self, task: _Task, first: Index, tiles: int) -> tuple[Buffer | None, Value]:
        is_used = task.panels > 1 or self._chosen.across.runs_along(self._depth[-1]) or self._found.is_in_pairs
        if not (self._sizes.packs_rows and is_used):
            return None, _UNCHECKED
        strips = self._factors.pack_rows(first, tiles)
        return strips, self._any_immoderate(strips, self._factors.runs_in_strips(first, tiles))

    def _any_immoderate(self, packed: Buffer, runs: words.Runs) -> Value:
        return words.any_immoderate(self._scheduler, packed, runs) if self._found.is_in_pairs else _UNCHECKED

    def _opcodes(self, is_immoderate: Value) -> Iterator[str]:
        """Each inside the branch in which it applies. They give the same sums."""
        builder = self._builder
        if isinstance(is_immoderate, ir.Const):
            yield self._found.product.opcode
            return
        with builder.when(is_immoderate):
            yield self._found.product.opcode
        with builder.when(builder.op("not", PRED, is_immoderate)):
            yield "multiply_add_moderate_pairs"

    def _tile(self, task: _Task, panel: Index, number: Index) -> Tile:
        row, top = self._factors.rows_of(task.first_tile + number)
        column = task.column + panel * task.width
        return Tile(panel, number, row, top, column, self._factors.left_of(column, task.width), task.width)

    def _inits(self, tile: Tile) -> list[Value]:
        inits = []
        for number in range(self._sizes.height):
            self._factors.set_row(tile.top + number)
            inits.append(self._factors.read(self._init))
        return inits

    def _advance(
        self, tile: Tile, lane: Index, sums: list[Value], packed: _Packed, end: Index | None = None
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
            if self._sizes.fetches_stream:
                factors.fetch_stream(tile.left, lane, tile.number)
            offset = (tile.panel * factors.terms + term) * tile.width + lane
            along = builder.load(packed.panels, offset) if packed.panels else factors.read(chosen.along)
            for number, total in enumerate(sums):
                factors.set_row(tile.top + number)
                offset = factors.place_in_strips(tile.number, ZERO + number, term)
                across = builder.load(packed.strips, offset) if packed.strips else factors.read(chosen.across)
                added.append(self._add_product(packed.opcode, total, across, along))
            return added

        return accumulate([], sums)

    def _add_product(self, opcode: str, total: Value, across: Value, along: Value) -> Value:
        product, op = self._found.product, self._builder.op
        if opcode == "multiply":
            return op("add", self._dtype, total, op("multiply", self._dtype, across, along, detail=product.detail))
        factors = (across, along) if product.args[0] is self._chosen.across.value else (along, across)
        return op(opcode, self._dtype, *factors, total, detail=product.detail)

    def _keep(self, buffer: Buffer, first: Index, tile: Tile, sums: list[Value]) -> None:
        for number, total in enumerate(sums):
            self._builder.store(buffer, first + number * tile.width, total)
