"""Transposes squares of values in registers, so that an array is read along one axis and used along another."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fusewright.ir.graph.dtypes import PRED, S64, U8
from fusewright.ir.indexing import ZERO, Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size, effects, is_pure
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.ir import Buffer, Value
from fusewright.ir.targets import CACHE_LINE
from fusewright.passes.cost import cpu as cost
from fusewright.passes.schedule.cpu.looping import in_last
from fusewright.passes.schedule.cpu.scheduler import Scheduler
from fusewright.passes.schedule.cpu.short_rows import ShortRows
from fusewright.passes.schedule.dims import Dim, ceil_div, even_block
from fusewright.passes.schedule.serial import Serial

_CLOSE_STEPS = (1, -1, 2)  # the parts of complex numbers alternate
_GROUP_BYTES = 16  # of a register, inside which lanes are cheap to interleave


def transposed(builder: Builder, vectors: Sequence[Value]) -> list[Value]:
    """As many vectors as there are lanes. Each pick is one instruction, or LLVM would search long for a better way."""
    if vectors[0].dtype is PRED:  # a mask cannot be shuffled
        codes = transposed(builder, [builder.op("convert", U8, vector) for vector in vectors])
        return [builder.op("not_equal", PRED, vector, ir.const(U8, 0)) for vector in codes]
    vectors, side = list(vectors), len(vectors)
    group = min(side, _GROUP_BYTES // vectors[0].dtype.itemsize)
    for run in (1 << bit for bit in range(side.bit_length() - 1)):
        halves = _interleavings(side, max(group, 2 * run), run)
        for number in (number for number in range(side) if not number & run):
            pair = vectors[number], vectors[number + run]
            vectors[number], vectors[number + run] = (builder.pick(*pair, lanes) for lanes in halves)
    bits = group.bit_length() - 1  # which the rounds inside a group have reversed
    return [vectors[number - number % group + int(f"{number % group:0{bits}b}"[::-1], 2)] for number in range(side)]


@functools.cache
def _interleavings(side: int, group: int, run: int) -> list[tuple[int, ...]]:
    """In each group of lanes, runs from two vectors in turn: those of its first half, and those of its second."""
    first = [
        lane // run % 2 * side + lane // group * group + lane % group // (2 * run) * run + lane % run
        for lane in range(side)
    ]
    return [tuple(first), tuple(lane + group // 2 for lane in first)]


def moved_back(builder: Builder, first: Index, size: int, extent: int) -> Index:
    """Where a block that should begin at `first`, a multiple of its size, has to begin so as not to pass the end."""
    assert size <= extent
    if not extent % size:
        return first
    highest = ir.const(S64, extent - size)
    return builder.bind(builder.op("minimum", S64, builder.index_value(first, S64), highest), 0, highest.number)


@contextmanager
def covering(builder: Builder, size: int, extent: int) -> Iterator[Index]:
    """A loop over the starts of whole blocks, of which the last two may overlap."""
    with Serial(builder).counting(ceil_div(extent, size)) as number:
        yield moved_back(builder, number * size, size, extent)


def move_rows(scheduler: Scheduler, rows: ShortRows, tile: Buffer, along: Dim, first: Index, is_inward: bool) -> None:
    """Between the buffer and a tile that has a column for each row from the `first` on."""
    builder, side, width = scheduler.builder, rows.side, tile.size // rows.length

    def square(loop: ir.Map) -> None:
        lane, in_buffer = loop.axes[0].index, []
        for number in range(side):
            scheduler.set([along], [first + column + number])
            in_buffer.append(scheduler.address(rows.buffer, rows.origin + row + lane))
        in_tile = [(tile, (row + number) * width + column + lane) for number in range(side)]
        sources, targets = (in_buffer, in_tile) if is_inward else (in_tile, in_buffer)
        vectors = transposed(builder, [builder.load(*source, guarded=side > rows.length) for source in sources])
        for target, vector in zip(targets[: rows.length], vectors):
            builder.store(*target, vector)

    with covering(builder, side, width) as column, covering(builder, min(side, rows.length), rows.length) as row:
        scheduler.in_lanes(side, square)


class Crossing(NamedTuple):
    """A loop in which some access walks closely `down` one dim while its lanes, `along` another, are far apart.

    It goes tile by tile. Each of `loads` is first transposed into a tile of its own, in squares of this `side`.
    """

    loop: ir.Map
    along: Dim
    down: Dim
    side: int
    loads: list[ir.Load]
    height: int
    least_width: int = 0  # of a tile, which is otherwise one vector
    in_pairs: bool = False  # the elements are so wide that two at a time are put in place with no shuffle

    def write(self, scheduler: Scheduler, others: Sequence[Dim], lanes: int, outer: Serial) -> None:
        along, down, builder = self.along, self.down, scheduler.builder
        in_vectors = max(1, min(along.extent, self.least_width) // lanes) * lanes
        width, lanes = (min(along.extent, cost.PAIRED_RUN), 2) if self.in_pairs else (in_vectors, lanes)
        overlaps = cost.overlaps_tiles(along.extent, width) and effects(self.loop.body).may_repeat
        steps, rest = (ceil_div(along.extent, width), 0) if overlaps else divmod(along.extent, width)
        extents = [ceil_div(dim.extent, self.height) if dim is down else dim.extent for dim in others]
        each = even_block(steps, ceil_div(steps * math.prod(extents), outer.wanted))
        with outer.over([*extents, ceil_div(steps, each)]) as (*position, block):
            scheduler.set(others, position)
            top = position[others.index(down)] * self.height
            with Serial(builder).counting(each, steps - block * each) as step:
                left = (block * each + step) * width
                left = left if rest else moved_back(builder, left, width, along.extent)
                self._tile(scheduler, top, left, width, lanes)
            if rest:
                with in_last(builder, block, ceil_div(steps, each)):
                    self._tile(scheduler, top, ZERO + steps * width, rest, lanes)

    def _tile(self, scheduler: Scheduler, top: Index, left: Index, width: int, lanes: int) -> None:
        builder, dims = scheduler.builder, [self.down, self.along]
        serial = Serial(builder)
        if width % lanes:  # the last tile
            lanes = 1 if self.in_pairs else width
        start = moved_back(builder, top, self.height, self.down.extent)
        tiles = {load: Buffer(load.dtype, self.height * width, "tile") for load in self.loads if width >= self.side}

        def square(loop: ir.Map) -> None:
            lane = loop.axes[0].index
            for load, tile in tiles.items():
                vectors = []
                for number in range(self.side):
                    scheduler.set(dims, [start + row + lane, left + column + number])
                    vectors.append(builder.load(*scheduler.address(load.buffer, load.index)))
                for number, vector in enumerate(transposed(builder, vectors)):
                    builder.store(tile, (row + number) * width + column + lane, vector)

        def rows(loop: ir.Map) -> None:
            with serial.counting(self.height, self.down.extent - top) as number, serial.counting(width // lanes) as n:
                lane = n * lanes + loop.axes[0].index
                scheduler.set(dims, [top + number, left + lane])
                for load, tile in tiles.items():
                    scheduler.values[load] = builder.load(tile, (top - start + number) * width + lane)
                scheduler.run(statement for statement in self.loop.body if statement not in tiles)

        if tiles:
            with covering(builder, self.side, width) as column, covering(builder, self.side, self.height) as row:
                scheduler.in_lanes(self.side, square)
        scheduler.in_lanes(lanes, rows, has_scalar_work=not tiles)

    @property
    def is_whole(self) -> bool:
        """With the tiles in place, is every access a vector's?"""
        accesses = [s for s in self.loop.body if isinstance(s, ir.Load | ir.Store) and s not in self.loads]
        return all(access.index.stride(self.along.axis) in (0, *_CLOSE_STEPS) for access in accesses)


def find_crossing(loop: ir.Map, along: Dim, others: Sequence[Dim], vector_bytes: int) -> Crossing | None:
    if not all(is_pure(statement) or isinstance(statement, ir.Store) for statement in loop.body):
        return None
    far = [s for s in loop.body if isinstance(s, ir.Load | ir.Store) and _is_far(s, along)]
    for access, down in itertools.product(far, others):
        if access.index.stride(down.axis) in _CLOSE_STEPS:
            unknown = {s.var for s in loop.body if isinstance(s, ir.Bind)}
            written = {s.buffer for s in loop.body if isinstance(s, ir.Store)}
            loads = [s for s in far if isinstance(s, ir.Load) and not s.guarded and s.buffer not in written]
            loads = [s for s in loads if s.index.stride(down.axis) in _CLOSE_STEPS and unknown.isdisjoint(s.index.vars)]
            itemsize = access.buffer.dtype.itemsize
            step_bytes = itemsize * (access.index.stride(down.axis) or 0)
            if loads and step_bytes == _GROUP_BYTES and cost.waits_for_memory(code_size(loop.body)):
                return Crossing(loop, along, down, 0, [], min(down.extent, CACHE_LINE // step_bytes), in_pairs=True)
            side = cost.square_side(along.extent, down.extent, vector_bytes // itemsize)
            loads = loads[: cost.TRANSPOSED_LOADS] if side else []
            height, width = (run // itemsize for run in cost.tile_runs(access.buffer.byte_size if loads else 0))
            return Crossing(loop, along, down, side, loads, min(down.extent, height), width)
    return None


def _is_far(access: ir.Load | ir.Store, along: Dim) -> bool:
    buffer, step = access.buffer, abs(access.index.stride(along.axis) or 0)
    return step > 1 and cost.is_far(step * buffer.dtype.itemsize, along.extent, buffer.byte_size)
