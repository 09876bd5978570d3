"""Multiplies a tile on tensor cores: each subgroup holds some of its squares of sums.

The factors pass through shared memory as words of narrow numbers, a slab at a time. There is room for two slabs, so the
next is fetched and stored while this one is multiplied. The sums leave through the same words, a strip of rows at a
time, which lets a thread finish neighbouring results wherever the tensor cores kept them.
"""

from __future__ import annotations

from collections.abc import Iterator

from fusewright.ir.graph.dtypes import F32, U32, DType, unsigned
from fusewright.ir.indexing import ZERO, Index, constant, delinearize
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.ir import MATRIX_SIDE
from fusewright.ir.kernel.scalar import Scalar
from fusewright.ir.targets import GpuTarget
from fusewright.passes.cost import gpu as cost
from fusewright.passes.schedule.dims import ceil_div, volume
from fusewright.passes.schedule.gpu.sizes import VECTOR_BYTES
from fusewright.passes.schedule.gpu.threads import State
from fusewright.passes.schedule.gpu.tiles import Side, Tile
from fusewright.passes.schedule.gpu.tilings import Tiling
from fusewright.passes.schedule.serial import fold

_VECTOR = VECTOR_BYTES // 4  # words
_SIGN_AND_EXPONENT = 0xFF800000


class _Slab:
    """Of one side: a line of words for each point, or if it `is_turned` for each term."""

    def __init__(self, side: Side, dtype: DType, start: int) -> None:
        self.side, self.start, self.each = side, start, 4 // dtype.itemsize
        # Tensor cores can turn only 16-bit numbers as they read them, and that helps only if those come as vectors.
        self.is_turned = self.each == 2 and not side.is_deep and _has_vectors(side, 2 * _VECTOR)
        self.lines = cost.SLAB_WORDS * self.each if self.is_turned else side.size
        self.length = cost.SLAB_WORDS * side.size // self.lines
        self.pitch = self.length + _VECTOR  # so that neighbouring lines lie in different banks
        self.end = start + self.lines * self.pitch

    def place(self, point: Index, depth: Index) -> Index:
        line, number = (depth, point) if self.is_turned else (point, depth)
        return line * self.pitch + number // self.each + self.start

    def vector(self, number: Index) -> tuple[Index, Index]:
        """Its first point and term. Neighbouring vectors are neighbours in the device's memory."""
        count = self.length // _VECTOR
        if self.is_turned or self.side.is_deep:
            line, along = delinearize(number, [self.lines, count])
        else:
            along, line = delinearize(number, [count, self.lines])
        along *= _VECTOR * self.each
        return (along, line) if self.is_turned else (line, along)


def _has_vectors(side: Side, lanes: int) -> bool:
    """Does every run of so many points start at a multiple of that in memory?"""
    last = side.dims[-1]
    others = (load.index - last.axis.index for load in side.loads if load.index.stride(last.axis) == 1)
    return not last.extent % lanes and all(not x % lanes for at in others for x in (at.const, *at.terms.values()))


def _subgroups(tiling: Tiling, target: GpuTarget) -> tuple[int, int]:
    """How many there are down the tile and across it. Every thread has a vector of each slab to fetch."""
    vectors = min(tiling.height, tiling.width) * MATRIX_SIDE * cost.SLAB_WORDS // _VECTOR
    fitting = min(vectors, target.group_threads) // target.subgroup_threads
    down = across = 1
    while down * across < min(cost.TILE_SUBGROUPS, fitting, tiling.height * tiling.width // 2):
        if tiling.height // down >= tiling.width // across:
            down *= 2
        else:
            across *= 2
    return down, across


class MatrixTile(Tile):
    def __init__(self, loop: ir.Map, tiling: Tiling, target: GpuTarget) -> None:
        assert tiling.matrix_type
        self._type, threads = tiling.matrix_type, target.subgroup_threads
        self._counts = down, across = _subgroups(tiling, target)
        super().__init__(loop, tiling, target, down * across * threads)
        self._ranks = delinearize(self._grid.thread.index // threads, self._counts)
        self._sums = ir.Sums(self._dtype, tiling.height * tiling.width // (down * across), threads)
        first = _Slab(self._rows, self._type, 0)
        self._slabs = first, _Slab(self._columns, self._type, first.end)
        self._terms, self._half = cost.SLAB_WORDS * first.each, self._slabs[1].end
        self._strip_pitch = self._columns.size + 2 * _VECTOR
        self._words = ir.SharedBuffer(U32, max(2 * self._half, down * MATRIX_SIDE * self._strip_pitch))

    def _compute(self) -> None:
        builder, last = self._builder, ceil_div(volume(self._depth), self._terms) - 1

        def step(number: Index, fetched: State) -> State:
            self._share(number, fetched)
            # Before the barrier, or the assembler would move these loads down past the products that hide their wait.
            following = self._fetch(number + 1) if number.lo < last else []
            builder.barrier()
            self._multiply(number % 2 * self._half)
            return following

        step(constant(last), fold(builder, last, self._fetch(ZERO), step, 1, through_memory=True))
        for strip in range(self._rows.squares // self._counts[0]):
            self._finish_strip(strip)

    def _own_words(self, number: Index) -> Iterator[tuple[_Slab, Index, list[tuple[Index, Index]]]]:
        """Those of a slab that this thread fetches: each one's place, and the point and the term of each part."""
        threads = self._grid.thread
        for slab in self._slabs:
            for first in range(0, slab.lines * slab.length // _VECTOR, threads.extent):
                point, depth = slab.vector(threads.index + first)
                term = number * self._terms + depth
                for word in range(_VECTOR):
                    lanes = range(word * slab.each, (word + 1) * slab.each)
                    parts = [(point + lane, term) if slab.is_turned else (point, term + lane) for lane in lanes]
                    yield slab, slab.place(point, depth) + word, parts

    def _fetch(self, number: Index) -> State:
        words = []
        for slab, _, parts in self._own_words(number):
            most = _VECTOR * slab.each
            lanes = (most, 1) if slab.is_turned else (1, self._lanes(most, self._depth))
            words.append(self._word([self._bits(self._factor(slab.side, *part, *lanes)) for part in parts]).value)
        return words

    def _share(self, number: Index, fetched: State) -> None:
        builder, bits = self._builder, unsigned(self._type.bits)
        for (_, place, parts), value in zip(self._own_words(number), fetched):
            word = Scalar(builder, value)
            if self._type is F32:  # half of TF32's last place makes cutting it short a rounding, and keeps a NaN one
                word = (word & _SIGN_AND_EXPONENT).bitcast(F32).multiply_add(2.0**-11, word.bitcast(F32)).bitcast(U32)
            if any(term.hi >= volume(self._depth) for _, term in parts):
                exist = (Scalar(builder, builder.within(term, volume(self._depth))) for _, term in parts)
                word &= self._word([each.select(Scalar(builder, ir.const(bits, -1)), 0) for each in exist])
            builder.store(self._words, number % 2 * self._half + place, word.value)

    def _bits(self, factor: ir.Value) -> Scalar:
        x, bits = Scalar(self._builder, factor), unsigned(self._type.bits)
        if self._type is F32:
            return x.bitcast(bits)
        return x.op("narrow", dtype=bits, detail=self._type) if self._type.is_float else x.convert(bits)

    @staticmethod
    def _word(parts: list[Scalar]) -> Scalar:
        return parts[0].op("pack", *parts[1:], dtype=U32) if len(parts) > 1 else parts[0]

    def _multiply(self, offset: Index) -> None:
        for depth in range(0, self._terms, ir.matrix_terms(self._type)):
            factors = []
            for slab, count, rank in zip(self._slabs, self._counts, self._ranks):
                points = ((rank + square) * MATRIX_SIDE for square in range(0, slab.side.squares, count))
                starts = tuple(offset + slab.place(point, constant(depth)) for point in points)
                factors.append(ir.Factors(starts, slab.pitch, slab.is_turned))
            self._builder.on_matrices(ir.MultiplyMatrices(self._sums, self._words, self._type, *factors))

    def _finish_strip(self, strip: int) -> None:
        builder, threads, pitch = self._builder, self._grid.thread, self._strip_pitch
        (down, across), (own_row, own_column) = self._counts, self._ranks
        squares, lanes = self._columns.squares // across, self._result_lanes(_VECTOR)
        builder.barrier()
        for n in range(squares):
            start = (own_row * pitch + own_column + n * across) * MATRIX_SIDE
            builder.on_matrices(ir.StoreMatrix(self._sums, self._words, strip * squares + n, start, pitch))
        builder.barrier()

        def vector(number: Index, _: State) -> State:
            first = (number * threads.extent + threads.index) * lanes
            row, column = delinearize(first, [down * MATRIX_SIDE, self._columns.size])

            def total_in(lane: Index) -> ir.Value:
                return builder.op("bitcast", self._dtype, builder.load(self._words, row * pitch + column + lane))

            return self._finish(row + strip * down * MATRIX_SIDE, column, lanes, total_in)

        count = down * MATRIX_SIDE * self._columns.size // (threads.extent * lanes)
        fold(builder, count, [], vector, self._unrolled_results(lanes) * down // self._rows.squares)
