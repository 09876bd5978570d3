"""The loop over a transform's blocks, which computes its operand on the way in and its epilogue on the way out."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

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


class _Rows(NamedTuple):
    """The largest array from which a block's operand is computed."""

    buffer: Buffer
    start: Index
    apart: int  # from one row to the next, or 0 if they are not plain stretches of it
    is_operand: bool  # as it lies, so that no tile is needed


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
        self._target, self._is_cpu = target, isinstance(target, CpuTarget)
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
            if self._writes_along_rows():
                row = self._output.size // math.prod(self._chain[0].shape.dims[:-1])
                self._need_soon(self._output, self._row() * row, row)
            if self._plan.source.mix:
                write_mix(block, self._plan.source.mix)
            write_passes(block, self._plan, self._in_parts)
            if self._plan.result.mix:
                write_mix(block, self._plan.result.mix)
            self._write_block()

    def _read_block(self) -> None:
        block, builder, end, width = self.block, self._builder, self._plan.source, self._width
        is_real, rows = not self._operand.shape.dtype.is_complex, self._find_rows()
        if rows and rows.apart:
            self._need_soon(rows.buffer, rows.start + width * rows.apart, min(rows.apart, 2 * end.length))
        if not (rows and self._is_cpu and 1 < width <= end.length):
            with self._each_element(end, width, bool(rows)) as (lane, k):
                block.store(self._place(end, k), lane, self._source(lane, k), is_real)
        elif rows.is_operand:
            places = np.add.outer(end.places, np.arange(2 - is_real))
            with self._squares(1, places.size) as (_, k, lane):
                number = builder.load(rows.buffer, rows.start + lane * rows.apart + k)
                builder.store(block.buffer, block.offset(block.look_up(places, k), 0, lane), number)
        else:
            with self._tiles(end, is_real) as (tile, left, length):
                with Serial(builder).counting(width) as lane, block.over(length) as (k,):
                    for n, value in enumerate(block.values(self._source(lane, left + k), is_real)):
                        builder.store(tile, (lane + n * width) * length + k, value)
                with self._squares(2 - is_real, length) as (part, k, lane):
                    number = builder.load(tile, (lane + part * width) * length + k)
                    builder.store(block.buffer, block.offset(self._place(end, left + k), part, lane), number)

    def _write_block(self) -> None:
        block, builder, end, width = self.block, self._builder, self._plan.result, self._width
        is_real = not self._chain[0].shape.dtype.is_complex
        along_rows = self._writes_along_rows()
        if not (along_rows and self._is_cpu and 1 < width <= end.length):
            for lanes in self._own_lanes():
                with self._each_element(end, lanes, along_rows) as (lane, k):
                    lane += width - lanes
                    self._finish(lane, k, block.load(self._place(end, k), lane, is_real))
            return
        if len(self._chain) == 1 and end.weights is None and end.scale == 1 and not self._count % width:
            places = np.add.outer(end.places, np.arange(2 - is_real))
            with self._squares(1, places.size) as (_, k, lane):
                number = builder.load(block.buffer, block.offset(block.look_up(places, k), 0, lane))
                builder.store(self._output, (self._row() + lane) * places.size + k, number)
            return
        with self._tiles(end, is_real) as (tile, left, length):
            with self._squares(2 - is_real, length) as (part, k, lane):
                number = builder.load(block.buffer, block.offset(self._place(end, left + k), part, lane))
                builder.store(tile, (lane + part * width) * length + k, number)
            with Serial(builder).counting(width, self._count - self._first) as row, block.over(length) as (k,):
                lane = width - 1 - row if self._count % width else row
                parts = (builder.load(tile, (lane + part * width) * length + k) for part in range(2 - is_real))
                self._finish(lane, left + k, Point(*(Scalar(builder, part) for part in parts)))

    def _writes_along_rows(self) -> bool:
        orders = [each.attrs["dimensions"] for each in self._chain if each.opcode == "transpose"]
        return all(order[-1] == max(order) for order in orders)

    def _need_soon(self, buffer: Buffer, start: Index, row: int) -> None:
        if cost.prefetches(self._target, buffer.byte_size):
            self.block.needed_soon.append((buffer, start, row * self._width))

    def _find_rows(self) -> _Rows | None:
        """If the elements of one transform lie closer in memory than the transforms do. The trial loop is pruned."""
        lane, k = ir.axis(self._width), ir.axis(self._plan.source.length)
        with self._builder.map([lane, k]) as trial:
            parts = [part.value for part in self._source(lane.index, k.index) if part]
        loads = [load for load in trial.body if isinstance(load, ir.Load) and {lane, k} <= load.index.vars]
        if not (main := max(loads, key=lambda load: load.buffer.size, default=None)):
            return None
        step, apart = main.index.stride(k), main.index.stride(lane)
        if abs(step or 1) > abs(apart or math.inf):
            return None
        if step not in (1, 2) or not apart or apart < 0 or any(isinstance(each, ir.Bind) for each in trial.body):
            return _Rows(main.buffer, ZERO, 0, False)
        places = [(x.buffer, x.index) for x in loads if x in parts and not x.guarded]
        is_operand = places == [(main.buffer, main.index + n) for n in range(step)] and parts == loads
        return _Rows(main.buffer, main.index.substitute({lane: ZERO, k: ZERO}), apart, is_operand)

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
    def _squares(self, parts: int, length: int) -> Iterator[tuple[Index, Index, Index]]:
        """A loop over [part, element, lane], in squares that a schedule transposes in registers."""
        block, width = self.block, self._width
        with Serial(self._builder).counting(ceil_div(length, width)) as number:
            corner = block.at_most(number * width, length - width)
            with block.over(parts, width, width) as (part, k, lane):
                yield part, corner + k, lane

    def _row(self) -> Index:
        """The number of the block's first transform in the whole batch."""
        return linearize([*self._outer, self._start], [*self._outer_dims, self._count])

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
