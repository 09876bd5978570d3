"""Multiplies a tile by plain arithmetic: a workgroup is a square of threads, each with a few sums in registers.

Both factors pass through shared memory, a slab of the summed axes at a time. The next slab is fetched into registers
while this one is multiplied.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from fusewright.ir.indexing import ZERO, Index, constant, delinearize
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.targets import GpuTarget
from fusewright.passes.cost.gpu import SLAB, TILE_SIDE
from fusewright.passes.schedule.dims import ceil_div, volume
from fusewright.passes.schedule.gpu.sizes import VECTOR_BYTES
from fusewright.passes.schedule.gpu.threads import State
from fusewright.passes.schedule.gpu.tiles import Side, Tile
from fusewright.passes.schedule.gpu.tilings import Tiling
from fusewright.passes.schedule.gpu.workgroups import Grid
from fusewright.passes.schedule.serial import fold


class _Slab:
    """Of one side. A thread's own points come in runs of one vector, which lie beside those of its neighbours."""

    def __init__(self, grid: Grid, side: Side, rank: Index) -> None:
        dtype = side.factor.dtype
        vector = VECTOR_BYTES // dtype.itemsize
        self.side, self.count, self._rank = side, side.squares, rank
        self.run = min(self.count, vector)
        self._pitch = side.size + vector  # so that one point's depths lie in different banks
        self._shared, self._start = grid.for_each_group(dtype, SLAB * self._pitch)
        self.fetched = Buffer(dtype, self.count * SLAB // TILE_SIDE, "fetched")

    def own(self, number: Index) -> Index:
        return (number // self.run * TILE_SIDE + self._rank) * self.run + number % self.run

    def place(self, point: Index, depth: Index) -> tuple[Buffer, Index]:
        return self._shared, self._start + depth * self._pitch + point


class _Element(NamedTuple):
    """One that a thread fetches: where it keeps it, where in the slab it belongs, and along what its vector lies."""

    register: Index
    point: Index
    depth: Index
    point_lanes: int = 1
    depth_lanes: int = 1


class ScalarTile(Tile):
    def __init__(self, loop: ir.Map, tiling: Tiling, target: GpuTarget) -> None:
        super().__init__(loop, tiling, target, TILE_SIDE * TILE_SIDE)
        ranks = delinearize(self._grid.thread.index, [TILE_SIDE, TILE_SIDE])
        self._slabs = [_Slab(self._grid, side, rank) for side, rank in zip((self._rows, self._columns), ranks)]

    def _compute(self) -> None:
        builder, count = self._builder, ceil_div(volume(self._depth), SLAB)

        def step(number: Index, sums: State) -> State:
            for slab in self._slabs:
                self._share(slab)
            builder.barrier()
            for slab in self._slabs if count > 1 else ():
                self._fetch(slab, self._thread.clamped(number + 1, count))
            sums = fold(builder, SLAB, sums, self._multiply, 1)
            builder.barrier()
            return sums

        for slab in self._slabs:
            self._fetch(slab, ZERO)
        zeros: State = [ir.const(self._dtype, -0.0)] * (self._rows.squares * self._columns.squares)
        self._finish_all(fold(builder, count, zeros, step, 1, through_memory=True))

    def _fetched(self, slab: _Slab) -> Iterator[_Element]:
        """A thread's part of a slab. Neighbouring threads take what is neighbouring in memory."""
        side, threads = slab.side, self._grid.thread
        lanes = self._lanes(slab.run, self._depth if side.is_deep else side.dims)
        for vector in range(slab.fetched.size // lanes):
            with self._in_lanes(lanes) as lane:
                register, number = lane + vector * lanes, (threads.index + vector * threads.extent) * lanes + lane
                if side.is_deep:
                    yield _Element(register, number // SLAB, number % SLAB, depth_lanes=lanes)
                else:
                    yield _Element(register, number % side.size, number // side.size, point_lanes=lanes)

    def _fetch(self, slab: _Slab, number: Index) -> None:
        builder = self._builder
        nothing = ir.const(self._dtype, -0.0 if slab.side is self._rows else 0.0)  # their product changes no sum
        for element in self._fetched(slab):
            depth = number * SLAB + element.depth
            value = self._factor(slab.side, element.point, depth, element.point_lanes, element.depth_lanes)
            exists = builder.within(depth, volume(self._depth))
            builder.store(slab.fetched, element.register, builder.op("select", self._dtype, exists, value, nothing))

    def _share(self, slab: _Slab) -> None:
        for element in self._fetched(slab):
            value = self._builder.load(slab.fetched, element.register)
            self._builder.store(*slab.place(element.point, element.depth), value)

    def _multiply(self, depth: Index, sums: State) -> State:
        builder, dtype = self._builder, self._dtype
        across, along = (
            [builder.load(*slab.place(slab.own(constant(number)), depth)) for number in range(slab.count)]
            for slab in self._slabs
        )
        products = [
            builder.op("multiply", dtype, a, b, detail=self._found.product.detail) for a in across for b in along
        ]
        return [builder.op("add", dtype, total, product) for total, product in zip(sums, products)]

    def _finish_all(self, sums: State) -> None:
        builder, (rows, columns) = self._builder, self._slabs
        totals, lanes = Buffer(self._dtype, len(sums), "totals"), self._result_lanes(columns.run)
        for number, total in enumerate(sums):
            builder.store(totals, constant(number), total)

        def vector(number: Index, _: State) -> State:
            down, right = delinearize(number * lanes, [rows.count, columns.count])
            return self._finish(
                rows.own(down), columns.own(right), lanes, lambda lane: builder.load(totals, number * lanes + lane)
            )

        fold(builder, len(sums) // lanes, [], vector, self._unrolled_results(lanes))
