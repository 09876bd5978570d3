"""The loop over a transform's blocks, which computes its operand on the way in and its epilogue on the way out."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fusewright.ir.graph.dtypes import PRED, S64
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.indexing import ZERO, Index, delinearize, linearize
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.kernel.library.butterflies import Point
from fusewright.ir.kernel.pruning import prune
from fusewright.ir.kernel.scalar import Scalar
from fusewright.ir.targets import CpuTarget, Target
from fusewright.passes.cost import fourier as cost
from fusewright.passes.fusion.stages import Stage
from fusewright.passes.lower.elements import Elements, part_offsets
from fusewright.passes.lower.fourier.passes import Block, Constants, write_mix, write_passes
from fusewright.passes.lower.fourier.plans import End, plan
from fusewright.passes.schedule.dims import ceil_div
from fusewright.passes.schedule.serial import Serial


def lower_transform(
    chain: Sequence[Instruction], output: Buffer, elements: Elements, constants: Constants, target: Target
) -> Stage:
    """The `chain` is an `fft` and then its epilogue, of which only the last value is stored."""
    writer = _Writer(chain, output, elements, constants, target)
    writer.write()
    return Stage(chain[-1], prune(elements.builder.body, [output]), [output], {}, writer.block.locals)


class _Writer:
    """The last block of a batch is moved back so as to be whole, and writes only the lanes that no other has."""

    def __init__(
        self, chain: Sequence[Instruction], output: Buffer, elements: Elements, constants: Constants, target: Target
    ) -> None:
        self._chain, self._output, self._elements, self._builder = chain, output, elements, elements.builder
        fft = chain[0]
        (self._operand,), dtype = fft.operands, fft.shape.dtype.real
        self._plan = plan(fft.attrs["fft_type"], *fft.attrs["fft_length"])
        *self._outer_dims, self._count, _ = fft.shape.dims
        self._width = cost.abreast(target, self._count, self._plan.size // 2, dtype.itemsize)
        self._is_cpu = isinstance(target, CpuTarget)
        self.block = Block(self._builder, constants, dtype, self._plan.size, self._width)
        self._in_parts = cost.goes_in_parts(target, self.block.buffer.byte_size)
        self._outer: list[Index] = []
        self._first = self._start = ZERO  # the block's first transform, before and after it is moved back

    def write(self) -> None:
        block, width = self.block, self._width
        with block.over(*self._outer_dims, ceil_div(self._count, width)) as (*self._outer, number):
            self._first = number * width
            self._start = block.at_most(self._first, self._count - width)
            if zeros := self._plan.zeros.size:
                with block.over(zeros, width) as (n, lane):
                    block.store(block.look_up(self._plan.zeros, n), lane, Point())
            self._read_block()
            if self._plan.source.mix:
                write_mix(block, self._plan.source.mix)
            write_passes(block, self._plan, self._in_parts)
            if self._plan.result.mix:
                write_mix(block, self._plan.result.mix)
            self._write_block()

    def _read_block(self) -> None:
        block, end = self.block, self._plan.source
        is_real = not self._operand.shape.dtype.is_complex
        along_rows = self._reads_along_rows()
        if not (along_rows and self._is_cpu and 1 < self._width <= end.length):
            with self._each_element(end, self._width, along_rows) as (lane, k):
                block.store(self._place(end, k), lane, self._source(lane, k), is_real)
            return
        with self._tiles(end, is_real) as (tile, left, length):
            with Serial(self._builder).counting(self._width) as lane, block.over(length) as (k,):
                for part, value in enumerate(block.values(self._source(lane, left + k), is_real)):
                    self._builder.store(tile, (lane + part * self._width) * length + k, value)
            with self._squares(end, is_real, left, length) as (in_tile, in_block):
                self._builder.store(block.buffer, in_block, self._builder.load(tile, in_tile))

    def _write_block(self) -> None:
        block, builder, end, width = self.block, self._builder, self._plan.result, self._width
        is_real = not self._chain[0].shape.dtype.is_complex
        orders = [each.attrs["dimensions"] for each in self._chain if each.opcode == "transpose"]
        along_rows = all(order[-1] == max(order) for order in orders)
        if not (along_rows and self._is_cpu and 1 < width <= end.length):
            for lanes in self._own_lanes():
                with self._each_element(end, lanes, along_rows) as (lane, k):
                    lane += width - lanes
                    self._finish(lane, k, block.load(self._place(end, k), lane, is_real))
            return
        with self._tiles(end, is_real) as (tile, left, length):
            with self._squares(end, is_real, left, length) as (in_tile, in_block):
                builder.store(tile, in_tile, builder.load(block.buffer, in_block))
            with Serial(builder).counting(width, self._count - self._first) as row, block.over(length) as (k,):
                lane = width - 1 - row if self._count % width else row
                parts = (builder.load(tile, (lane + part * width) * length + k) for part in range(2 - is_real))
                self._finish(lane, left + k, Point(*(Scalar(builder, part) for part in parts)))

    def _reads_along_rows(self) -> bool:
        """Do the elements of one transform lie closer in memory than the transforms do? The trial loop is pruned."""
        lane, k = ir.axis(self._width), ir.axis(self._plan.source.length)
        with self._builder.map([lane, k]) as trial:
            self._source(lane.index, k.index)
        loads = [load for load in trial.body if isinstance(load, ir.Load) and {lane, k} <= load.index.vars]
        if not loads:
            return False
        index = max(loads, key=lambda load: load.buffer.size).index
        return abs(index.stride(k) or 1) <= abs(index.stride(lane) or math.inf)

    @contextmanager
    def _each_element(self, end: End, lanes: int, along_rows: bool) -> Iterator[Sequence[Index]]:
        with self.block.over(*(lanes, end.length)[:: 1 if along_rows else -1]) as position:
            yield position[:: 1 if along_rows else -1]

    def _own_lanes(self) -> Iterator[int]:
        """How many of the last lanes are the block's own. Each count is given inside the branch where it holds."""
        builder, rest = self._builder, self._count % self._width
        if not rest:
            yield self._width
            return
        is_whole = builder.op("less", PRED, builder.index_value(self._first, S64), ir.const(S64, self._count - rest))
        for holds, lanes in ((is_whole, self._width), (builder.op("not", PRED, is_whole), rest)):
            with builder.when(holds):
                yield lanes

    @contextmanager
    def _tiles(self, end: End, is_real: bool) -> Iterator[tuple[Buffer, Index, int]]:
        """A loop over stretches of the rows. Gives a local [part, lane, element], its first element and its length."""
        count = ceil_div(end.length, cost.TILE_LENGTH)
        length = min(end.length, ceil_div(end.length, count * self._width) * self._width)
        tile = self.block.new_local((2 - is_real) * self._width * length)
        with Serial(self._builder).counting(count) as number:
            yield tile, self.block.at_most(number * length, end.length - length), length

    @contextmanager
    def _squares(self, end: End, is_real: bool, left: Index, length: int) -> Iterator[tuple[Index, Index]]:
        """A loop over a tile, in squares that a schedule transposes in registers. Gives offsets in it and the block."""
        block, width = self.block, self._width
        with Serial(self._builder).counting(ceil_div(length, width)) as number:
            corner = block.at_most(number * width, length - width)
            with block.over(2 - is_real, width, width) as (part, k, lane):
                place = self._place(end, left + corner + k)
                yield (lane + part * width) * length + corner + k, block.offset(place, part, lane)

    def _place(self, end: End, k: Index) -> Index:
        return self.block.look_up(end.places, k)

    def _source(self, lane: Index, k: Index) -> Point:
        element, end = self._elements.at(self._operand, [*self._outer, self._start + lane, k]), self._plan.source
        return self._weighted(end, k, Point(*(Scalar(self._builder, part) for part in element)))

    def _finish(self, lane: Index, k: Index, x: Point) -> None:
        fft, last, end = self._chain[0], self._chain[-1], self._plan.result
        element = self.block.values(self._weighted(end, k, x), not fft.shape.dtype.is_complex)
        position: Sequence[Index] = [*self._outer, self._start + lane, k]
        for before, after in zip(self._chain, self._chain[1:]):
            if after.opcode == "transpose":
                position = [position[axis] for axis in after.attrs["dimensions"]]
            elif after.opcode == "reshape":
                position = delinearize(linearize(position, before.shape.dims), after.shape.dims)
        if last is not fft:
            self._elements.define(fft, tuple(element))
            element = list(self._elements.compute(last, position))
        for offset, value in zip(part_offsets(linearize(position, last.shape.dims), last.shape.dtype), element):
            self._builder.store(self._output, offset, value)

    def _weighted(self, end: End, k: Index, x: Point) -> Point:
        if end.weights is None:
            return x if end.scale == 1 else Point().plus_scaled(x, end.scale)
        assert x.real and x.imag
        real, imag = self.block.columns(k, *end.weights.T)
        return Point(x.real * real, imag.equal(0).select(0, x.imag * imag))
