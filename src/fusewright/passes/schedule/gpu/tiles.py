"""What the two ways to multiply a tile have in common: reading the factors, and running what follows the sum."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from fusewright.ir.graph.dtypes import PRED
from fusewright.ir.indexing import ZERO, Index, delinearize
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import backward_slice, code_size, effects
from fusewright.ir.kernel.ir import Binding, Buffer, Statement, Value
from fusewright.ir.targets import GpuTarget
from fusewright.passes.cost import gpu as cost
from fusewright.passes.schedule.dims import Dim, dims_of, volume
from fusewright.passes.schedule.gpu.sizes import power_below
from fusewright.passes.schedule.gpu.threads import State, ThreadWriter
from fusewright.passes.schedule.gpu.tilings import Tiling
from fusewright.passes.schedule.gpu.workgroups import Grid


class Side(NamedTuple):
    """The rows or the columns of a tile, and the factor that varies with them."""

    factor: Value
    dims: list[Dim]
    squares: int
    corner: Index
    sources: list[Statement]

    @property
    def size(self) -> int:
        return cost.TILE_SIDE * self.squares

    @property
    def loads(self) -> list[ir.Load]:
        return [statement for statement in self.sources if isinstance(statement, ir.Load)]

    @property
    def is_deep(self) -> bool:
        """Is it a point's terms that are neighbours in memory, if anything is?"""
        return not any(load.index.stride(self.dims[-1].axis) in (1, -1) for load in self.loads)


class Tile(ABC):
    def __init__(self, loop: ir.Map, tiling: Tiling, target: GpuTarget, threads: int) -> None:
        self._grid = Grid(math.prod(tiling.extents), threads, target)
        self._builder, self._thread = self._grid.builder, ThreadWriter(self._grid)
        self._loop, self._tiling, self._found = loop, tiling, tiling.found
        self._dtype, self._depth = tiling.found.total.dtype, dims_of(tiling.found.inner)
        self._epilogue = [statement for statement in loop.body if statement is not tiling.found.inner]
        self._batch, row, column = delinearize(self._grid.group.index, tiling.extents)
        self._rows = self._side(tiling.found.across, tiling.rows, tiling.height, row)
        self._columns = self._side(tiling.found.along, tiling.columns, tiling.width, column)

    def write(self, before: list[Statement], outside: Collection[Buffer]) -> Grid:
        self._thread.place_locals(self._loop.body, outside)
        with self._grid.each_thread():
            self._thread.run(before)
            self._thread.go_to(self._tiling.batch, self._batch)
            self._compute()
        return self._grid

    @abstractmethod
    def _compute(self) -> None: ...

    def _side(self, factor: Value, dims: list[Dim], squares: int, tile: Index) -> Side:
        return Side(factor, dims, squares, tile * (cost.TILE_SIDE * squares), self._sources(factor))

    def _sources(self, value: Value) -> list[Statement]:
        return backward_slice([*self._loop.body, *self._found.inner.body], [value])

    @contextmanager
    def _in_lanes(self, lanes: int) -> Iterator[Index]:
        lane = ir.axis(lanes)
        with self._builder.map([lane], Binding.LANES) if lanes > 1 else nullcontext():
            yield lane.index if lanes > 1 else ZERO

    def _lanes(self, most: int, dims: list[Dim]) -> int:
        return math.gcd(most, dims[-1].extent, power_below(self._grid.target.max_unroll or most))

    def _factor(self, side: Side, point: Index, depth: Index, point_lanes: int, depth_lanes: int) -> Value:
        """Past the last point or term, it is one of the last vector's."""
        thread = self._thread
        thread.go_to(side.dims, thread.clamped(side.corner + point, volume(side.dims), point_lanes))
        thread.go_to(self._depth, thread.clamped(depth, volume(self._depth), depth_lanes))
        thread.run(side.sources)
        return thread.value(side.factor)

    def _result_lanes(self, most: int) -> int:
        done = effects(self._epilogue)
        return self._lanes(most, self._columns.dims) if done.loads.keys().isdisjoint(done.stores) else 1

    def _unrolled_results(self, lanes: int) -> int:
        return cost.UNROLLED_EPILOGUE // (lanes * code_size(self._epilogue))

    def _finish(self, row: Index, column: Index, lanes: int, total_in: Callable[[Index], Value]) -> State:
        """Runs whatever follows the sum, on some neighbouring results of the tile."""
        builder, thread, rows, columns = self._builder, self._thread, self._rows, self._columns
        (init,) = self._found.inner.reductions[0].inits
        row, column = rows.corner + row, columns.corner + column

        def elements(state: State) -> State:
            with self._in_lanes(lanes) as lane:
                thread.go_to(rows.dims, row)
                thread.go_to(columns.dims, column + lane)
                thread.run(self._sources(init))
                thread.values[self._found.total] = builder.op("add", self._dtype, thread.value(init), total_in(lane))
                thread.run(self._epilogue)
            return state

        inside = builder.within(row, volume(rows.dims)), builder.within(column, volume(columns.dims))
        return thread.only_if(builder.op("and", PRED, *inside), [], elements)
