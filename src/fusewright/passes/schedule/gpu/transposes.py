"""Loops that read along one axis and write along another go tile by tile, through shared memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from fusewright.ir.graph.dtypes import PRED
from fusewright.ir.indexing import Index, delinearize
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, is_straight
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.ir.targets import GpuTarget
from fusewright.passes.cost import gpu as cost
from fusewright.passes.schedule.dims import Dim, ceil_div, dims_of, volume
from fusewright.passes.schedule.gpu.threads import State, ThreadWriter, unrolled_steps
from fusewright.passes.schedule.gpu.workgroups import Grid
from fusewright.passes.schedule.serial import fold

_LEAST_SIDE = cost.TRANSPOSE_TILE // 2


class Transpose(NamedTuple):
    dims: list[Dim]
    across: Dim  # along which the loads are contiguous, while the last dim takes them far
    loads: list[ir.Load]


def find_transpose(loop: ir.Map, outside: Collection[Buffer]) -> Transpose | None:
    dims = dims_of(loop)
    if len(dims) < 2 or dims[-1].extent < _LEAST_SIDE or not is_straight(loop.body):
        return None
    done = effects(loop.body)
    far = [
        load
        for load in loop.body
        if isinstance(load, ir.Load)
        and load.buffer in outside
        and load.buffer not in done.writes
        and done.variables.isdisjoint(load.index.vars)
        and abs(load.index.stride(dims[-1].axis) or 0) >= _LEAST_SIDE
    ]
    for dim in dims[:-1]:
        loads = [load for load in far if load.index.stride(dim.axis) in (1, -1, 2)]
        if loads and dim.extent >= _LEAST_SIDE:
            return Transpose(dims, dim, loads[: cost.TRANSPOSED_LOADS])
    return None


def write_transpose(before: list[Statement], loop: ir.Map, found: Transpose, target: GpuTarget) -> Grid:
    dims, across, loads = found
    along, tiled_bytes = dims[-1], sum(max(load.dtype.itemsize, target.shared_itemsize) for load in loads)
    side = cost.transpose_tile(target, min(along.extent, across.extent), volume(dims), tiled_bytes)
    pitch = side + 1  # so that a column of a tile lies in different banks
    rows = cost.usual_threads(target) // side
    extents = [ceil_div(dim.extent, side) if dim in (across, along) else dim.extent for dim in dims]
    grid = Grid(math.prod(extents), cost.usual_threads(target), target)
    builder, thread = grid.builder, ThreadWriter(grid)
    corner = dict(zip(dims, delinearize(grid.group.index, extents)))
    tiles = [grid.for_each_group(load.dtype, side * pitch) for load in loads]
    rest = [statement for statement in loop.body if statement not in loads]

    def sweep(fast: Dim, slow: Dim, write: Callable[[Index], None], unrolled: int) -> None:
        """Neighbouring threads take neighbouring points of `fast`. `write` is given the place in the tile."""

        def step(number: Index, state: State) -> State:
            inside = {fast: grid.thread.index % side, slow: number * rows + grid.thread.index // side}
            position = {dim: corner[dim] * side + inside[dim] if dim in inside else corner[dim] for dim in dims}
            for dim, index in position.items():
                thread.variables.update(dim.at(index))

            def point(state: State) -> State:
                write(inside[along] * pitch + inside[across])
                return state

            exists = builder.op("and", PRED, *(builder.within(position[dim], dim.extent) for dim in inside))
            return thread.only_if(exists, state, point)

        fold(builder, side // rows, [], step, unrolled)

    def fill(place: Index) -> None:
        thread.run(loads)
        for load, (tile, start) in zip(loads, tiles):
            builder.store(tile, start + place, thread.value(load))

    def compute(place: Index) -> None:
        for load, (tile, start) in zip(loads, tiles):
            thread.values[load] = builder.load(tile, start + place)
        thread.run(rest)

    with grid.each_thread():
        thread.run(before)
        sweep(across, along, fill, side // rows)
        builder.barrier()
        sweep(along, across, compute, unrolled_steps(rest))
    return grid
