"""The loops of butterflies over a block."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np

from fusewright.ir.graph.dtypes import S32, S64, DType
from fusewright.ir.indexing import ZERO, Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.kernel.library.butterflies import Point, butterfly, mirrored_pair, turns
from fusewright.ir.kernel.scalar import Scalar
from fusewright.ir.targets import CACHE_LINE
from fusewright.passes.cost import fourier as cost
from fusewright.passes.lower.fourier.plans import Mix, Passes, Plan
from fusewright.passes.schedule.dims import ceil_div
from fusewright.passes.schedule.serial import Serial

Constants = Callable[[DType, np.ndarray], Buffer]  # the buffer that holds a flat array


class Block:
    """The points of `width` transforms, which lie as [point, part, lane], and what loops over them are written with."""

    def __init__(self, builder: Builder, constants: Constants, dtype: DType, size: int, width: int) -> None:
        self.builder, self._constants = builder, constants
        self.dtype, self.width = dtype, width
        self.locals: list[Buffer] = []
        self.needed_soon: list[tuple[Buffer, Index, int]] = []  # stretches of memory, each a start and a length
        self.buffer = self.new_local(size * width)

    def new_local(self, size: int) -> Buffer:
        self.locals.append(Buffer(self.dtype, size, "block"))
        return self.locals[-1]

    @contextmanager
    def over(self, *extents: int) -> Iterator[list[Index]]:
        axes = [ir.axis(size) for size in extents]
        long = [axis for axis in axes if axis.extent > 1]
        with self.builder.map(long) if long else nullcontext():
            yield [axis.index for axis in axes]

    def offset(self, place: Index, part: Index | int, lane: Index) -> Index:
        return (place + part) * self.width + lane

    def load(self, place: Index, lane: Index, is_real: bool = False, buffer: Buffer | None = None) -> Point:
        offsets = (self.offset(place, part, lane) for part in range(2 - is_real))
        return Point(*(Scalar(self.builder, self.builder.load(buffer or self.buffer, at)) for at in offsets))

    def store(self, place: Index, lane: Index, x: Point, is_real: bool = False, buffer: Buffer | None = None) -> None:
        for part, value in enumerate(self.values(x, is_real)):
            self.builder.store(buffer or self.buffer, self.offset(place, part, lane), value)

    def values(self, x: Point, is_real: bool) -> list[ir.Value]:
        return [part.value if part else ir.const(self.dtype, 0) for part in x[: 2 - is_real]]

    def look_up(self, table: np.ndarray, number: Index) -> Index:
        """An entry of a table of integers, which is not stored if they go up in even steps."""
        flat = table.ravel()
        step = int(flat[-1] - flat[0]) // max(1, flat.size - 1)
        if (np.diff(flat) == step).all():
            return number * step + int(flat[0])
        entry = self.builder.load(self._constants(S32, flat), number)
        return self.builder.bind(entry, int(flat.min()), int(flat.max()))

    def factors(self, table: np.ndarray) -> Callable[[Index], tuple[Scalar, Scalar]]:
        """Gives a way to load the two parts of each of its numbers."""
        buffer, builder = self._constants(self.dtype, np.stack([table.real, table.imag], -1).ravel()), self.builder
        return lambda n: (
            Scalar(builder, builder.load(buffer, n * 2)),
            Scalar(builder, builder.load(buffer, n * 2 + 1)),
        )

    def columns(self, row: Index, *columns: np.ndarray) -> list[Scalar]:
        """A row of a table whose columns are stored apart, so that lanes can go down them."""
        return [Scalar(self.builder, self.builder.load(self._constants(self.dtype, each), row)) for each in columns]

    def prefetch(self, step: Index, steps: int) -> None:
        """A share of what is needed soon, so that it arrives while there is arithmetic to do."""
        for buffer, start, length in self.needed_soon:
            line = CACHE_LINE // buffer.dtype.itemsize
            share = ceil_div(length, steps)
            for offset in range(0, share, line)[: cost.MOST_PREFETCHES]:
                self.builder.prefetch(buffer, start + step * share + offset)

    def at_most(self, index: Index, bound: int) -> Index:
        if index.hi <= bound:
            return index
        least = self.builder.op("minimum", S64, self.builder.index_value(index, S64), ir.const(S64, bound))
        return self.builder.bind(least, min(index.lo, bound), bound)


def write_mix(block: Block, mix: Mix) -> None:
    groups, size = mix.places.shape
    factor = block.factors(mix.factors)
    with block.over(groups, block.width) as (group, lane):
        places = [block.look_up(column, group) for column in mix.places.T]
        points = [block.load(place, lane, mix.is_real) for place in places]
        for new, place in enumerate(places):
            terms = (x if old == new else x.conjugate() for old, x in enumerate(points))
            products = (x.times(*factor((group * size + new) * size + old)) for old, x in enumerate(terms))
            block.store(place, lane, functools.reduce(Point.plus, products))


def write_passes(block: Block, plan: Plan, in_parts: bool) -> None:
    """The widest passes leave `plan.parts` transforms of their own, each of which may go through all the others."""
    busiest = max(plan.passes, key=lambda passes: passes.starts.size * passes.radix)
    for is_widest, run in itertools.groupby(plan.passes, lambda passes: passes.is_widest):
        parts = plan.parts if in_parts and not is_widest else 1
        with Serial(block.builder).counting(parts) as part:
            for passes in run:
                with Serial(block.builder, through_memory=True).counting(len(passes.strides)) as number:
                    one = _Pass(block, passes, number, part, parts, passes is busiest)
                    (one.by_sums if passes.radix > cost.LARGEST_BUTTERFLY else one.written_out)()


class _Pass:
    def __init__(self, block: Block, passes: Passes, number: Index, part: Index, parts: int, prefetches: bool) -> None:
        self._block, self._passes, self._prefetches = block, passes, prefetches
        self._count = passes.starts.shape[1] // parts
        self._first, self._stride = (number * parts + part) * self._count, block.look_up(passes.strides, number)
        self._sign = -1 if passes.is_forward else 1
        self._twiddle = None if passes.twiddles is None else block.factors(passes.twiddles)
        self._reads_real = passes.is_real and passes.is_forward
        self._writes_real = passes.is_real and not passes.is_forward

    def written_out(self) -> None:
        radix = self._passes.radix
        half = radix // 2 + 1
        with self._block.over(self._count, self._block.width) as (number, lane):
            if self._prefetches:
                self._block.prefetch(self._first + number, self._passes.starts.size)

            def read(n: int) -> Point:
                return Point() if self._writes_real and n >= half else self._read(number, ZERO + n, lane)

            for n, found in butterfly(read, radix, self._sign):
                if n < half or not self._reads_real:
                    self._write(number, ZERO + n, lane, found)

    def by_sums(self) -> None:
        """Of a large prime. Points j and -j become a sum and a difference, which give frequencies k and -k together."""
        block, radix = self._block, self._passes.radix
        half, is_real = radix // 2, self._passes.is_real
        folded = block.new_local(2 * self._count * radix * block.width)
        with block.over(self._count, block.width) as (number, lane):
            block.store(number * radix * 2, lane, self._read(number, ZERO, lane), is_real, folded)
        with block.over(self._count, half, block.width) as (number, j, lane):
            x = self._read(number, j + 1, lane)
            y = Point() if self._writes_real else self._read(number, radix - 1 - j, lane)
            odd = x.minus(y).times_i(1) if self._writes_real else x.minus(y)
            block.store((number * radix + j * 2 + 1) * 2, lane, x.plus(y), is_real, folded)
            block.store((number * radix + j * 2 + 2) * 2, lane, odd, is_real, folded)
        together = 4 if is_real else 2  # frequencies, whose eight sums hide each other's latency
        groups = half // together + 1
        steps = np.arange(1, half + 1)[:, None] * np.minimum(np.arange(groups * together), half).reshape(groups, 1, -1)
        root = block.factors(turns(steps, radix))
        with block.over(self._count, groups, block.width) as (number, group, lane):

            def add_terms(j: Index, totals: list[Point]) -> list[Point]:
                terms = [block.load((number * radix + j * 2 + n) * 2, lane, is_real, folded) for n in (1, 2)]
                factors = [factor for n in range(together) for factor in root((group * half + j) * together + n)]
                return [total.plus_scaled(*pair) for total, pair in zip(totals, zip(terms * together, factors))]

            totals = self._sums(
                half, [block.load(number * radix * 2, lane, is_real, folded), Point()] * together, add_terms
            )
            for n in range(together):
                k, even, odd = block.at_most(group * together + n, half), totals[2 * n], totals[2 * n + 1]
                odd = odd.times_i(-1) if self._writes_real else odd
                upper, lower = mirrored_pair(even, odd, self._sign)
                if not self._reads_real:
                    self._write(number, (radix - k) % radix, lane, lower)
                self._write(number, k, lane, upper)

    def _sums(
        self, count: int, inits: Sequence[Point], add: Callable[[Index, list[Point]], list[Point]]
    ) -> list[Point]:
        block, is_real = self._block, self._passes.is_real

        def points(values: Sequence[ir.Value]) -> list[Point]:
            parts = [Scalar(block.builder, value) for value in values]
            return [Point(*parts[n : n + 2 - is_real]) for n in range(0, len(parts), 2 - is_real)]

        with block.builder.loop(ir.axis(count), [value for x in inits for value in block.values(x, is_real)]) as loop:
            totals = add(loop.axis.index, points([carry.current for carry in loop.carries]))
            for carry, value in zip(loop.carries, (value for x in totals for value in block.values(x, is_real))):
                carry.next = value
        return points([carry.result for carry in loop.carries])

    def _read(self, number: Index, n: Index, lane: Index) -> Point:
        x, passes = self._block.load(self._place(number, n), lane, self._reads_real), self._passes
        if self._twiddle is None or (n == ZERO and not passes.turns_first):
            return x
        row = self._block.look_up(passes.twiddle_rows, self._first + number)
        return x.times(*self._twiddle(row * passes.radix + n))

    def _write(self, number: Index, n: Index, lane: Index, x: Point) -> None:
        self._block.store(self._place(number, n), lane, x, self._writes_real)

    def _place(self, number: Index, n: Index) -> Index:
        """Of point n of a butterfly. Either that or the stride is a constant."""
        step = n * self._stride.const if n.terms else self._stride * n.const
        return self._block.look_up(self._passes.starts, self._first + number) + step
