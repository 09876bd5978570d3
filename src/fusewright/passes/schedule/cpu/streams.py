"""Runs several of a loop's reductions at once: distant rows of a matrix, or neighbouring pixels.

A prefetcher stops at the end of each page, so one stream of reads leaves a core waiting and several keep it busy.
The rows of a matrix-vector product also share their loads of the vector.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext

from fusewright.ir.graph.dtypes import PRED, S64
from fusewright.ir.indexing import Index, constant
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size, dependents, effects, extent, is_pure, is_straight, padded_load
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.contraction import Contraction, find_contraction
from fusewright.ir.kernel.ir import Statement, Value
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import cpu as cost
from fusewright.passes.cost.contractions import THIN_EPILOGUE, thin_tile_height
from fusewright.passes.schedule.cpu.lanes import Choice, LaneChooser
from fusewright.passes.schedule.cpu.transposes import moved_back
from fusewright.passes.schedule.dims import Dim, ceil_div, dims_of


def interleave_rows(body: list[Statement], target: CpuTarget, parts: int = 1) -> list[Statement]:
    """The loop may be one of so many `parts` of the matrix."""
    *before, outer = body
    if not isinstance(outer, ir.Map) or not (inner := _row_reduction(outer, target, parts)):
        return body
    *others, rows = dims_of(outer)
    apart = ceil_div(rows.extent, cost.rows_at_once(target, len(inner.reductions)))
    first = Cloner()
    builder = first.builder
    first.run(before)
    axes = [*(ir.axis(dim.extent) for dim in others), ir.axis(apart)]
    with builder.map(axes):
        streams = []
        for number in range(ceil_div(rows.extent, apart)):
            stream = Cloner(builder)
            stream.values, stream.variables = dict(first.values), dict(first.variables)
            row = axes[-1].index + number * apart
            exists = builder.within(row, rows.extent)
            if not isinstance(exists, ir.Const):  # past the end, the last row is reduced again and nothing is stored
                last = ir.const(S64, rows.extent - 1)
                row = builder.bind(builder.op("minimum", S64, builder.index_value(row, S64), last), row.lo, last.number)
            for dim, index in zip([*others, rows], [*(axis.index for axis in axes[:-1]), row]):
                stream.variables.update(dim.at(index))
            streams.append((stream, exists))
        _reduce_together(outer, inner, streams)
    return builder.body


def join_neighbours(outer: ir.Map, choice: Choice, target: CpuTarget) -> ir.Map | None:
    """A window over padded pixels whose features are the lanes, as one that takes a few neighbours in each step.

    They share their loads, and keep more sums in flight. The last few step back, and sum as they did.
    """
    inner = _only_reduction(outer) if choice.along is choice.dims[-1] and len(choice.dims) > 1 else None
    if not inner or len(inner.reductions) > 1 or not any(map(padded_load, inner.body)):
        return None
    *others, pixels, along = choice.dims
    has_weights = any(isinstance(load, ir.Load) and pixels.axis not in load.index.vars for load in inner.body)
    is_narrow = along.extent <= 2 * choice.register_lanes
    count = cost.neighbours_at_once(target, pixels.extent, along.extent, choice.register_lanes, code_size(outer.body))
    if count == 1 or not (has_weights or is_narrow) or not effects(outer.body).may_repeat:
        return None
    builder = Builder()
    axes = [ir.axis(size) for size in (*(dim.extent for dim in others), ceil_div(pixels.extent, count), along.extent)]
    with builder.map(axes) as joined:
        *position, group, feature = (axis.index for axis in axes)
        first = moved_back(builder, group * count, count, pixels.extent)
        points = ([*position, first + number, feature] for number in range(count))
        _reduce_together(outer, inner, _streams_at(builder, choice.dims, points))
    return joined if len(builder.body) == 1 else None


def join_columns(outer: ir.Map, found: Contraction, target: CpuTarget) -> ir.Map | None:
    """A product of few columns, as a loop that takes them all for a few distant rows, with its terms in lanes."""
    dims, itemsize = dims_of(outer), found.total.dtype.itemsize
    if len(dims) < 2 or not (found.is_plain and found.terms_are_near) or found.columns != (dims[-1].axis,):
        return None
    *others, rows, columns = dims
    height = thin_tile_height(target, itemsize, extent(found.rows), found.inner.axes[-1].extent, columns.extent)
    is_light = code_size(statement for statement in outer.body if statement is not found.inner) <= THIN_EPILOGUE
    if not 0 < height <= rows.extent or not is_light or not effects(outer.body).may_repeat:
        return None
    builder, apart = Builder(), ceil_div(rows.extent, height)
    axes = [ir.axis(size) for size in (*(dim.extent for dim in others), apart)]
    with builder.map(axes) as joined:
        *position, row = (axis.index for axis in axes)
        starts = [min(start, rows.extent - apart) for start in range(0, rows.extent, apart)]
        points = ([*position, row + start, constant(column)] for column in range(columns.extent) for start in starts)
        _reduce_together(outer, found.inner, _streams_at(builder, dims, points))
    return joined if len(builder.body) == 1 else None


def _streams_at(builder: Builder, dims: Sequence[Dim], points: Iterable[Sequence[Index]]) -> list[tuple[Cloner, Value]]:
    streams: list[tuple[Cloner, Value]] = []
    for point in points:
        streams.append((stream := Cloner(builder), ir.const(PRED, True)))
        for dim, index in zip(dims, point):
            stream.variables.update(dim.at(index))
    return streams


def _reduce_together(outer: ir.Map, inner: ir.Map, streams: list[tuple[Cloner, Value]]) -> None:
    """The body for each stream, with one inner loop for all. One that does not exist stores nothing."""
    builder, place = streams[0][0].builder, outer.body.index(inner)
    for stream, _ in streams:
        stream.run(outer.body[:place])
    along = [ir.axis(axis.extent) for axis in inner.axes]
    with builder.map(along) as joined:
        for stream, _ in streams:
            stream.variables.update(zip(inner.axes, (axis.index for axis in along)))
            stream.run(inner.body)
            stream.add_reductions(inner, joined)
        sums = len(inner.reductions)
        if sums > len(streams):  # the fewer factors stay in registers while the others pass
            joined.reductions = [each for n in range(sums) for each in joined.reductions[n::sums]]
    for stream, exists in streams:
        with nullcontext() if isinstance(exists, ir.Const) else builder.when(exists):
            stream.run(outer.body[place + 1 :])


def _only_reduction(outer: ir.Map) -> ir.Map | None:
    inner = next((statement for statement in outer.body if not is_pure(statement)), None)
    if outer.reductions or not isinstance(inner, ir.Map) or not all(map(is_pure, inner.body)):
        return None
    around = [statement for statement in outer.body if statement is not inner]
    return inner if is_straight(around) and not find_contraction(outer) else None


def _row_reduction(outer: ir.Map, target: CpuTarget, parts: int) -> ir.Map | None:
    """The loop's one inner loop, if that does little but read a row of one large matrix."""
    if not (inner := _only_reduction(outer)):
        return None
    rows = dims_of(outer)[-1]
    streamed = [load for load in inner.body if isinstance(load, ir.Load) and rows.axis in load.index.vars]
    own = dependents(outer.body, [rows.axis]).keys() & dependents(inner.body, inner.axes[-1:]).keys()
    codes = (
        code_size(statement for statement in inner.body if statement in own),
        code_size(x for x in outer.body if x is not inner),
    )
    count = parts * (extent(outer.axes) if cost.makes_streams(rows.extent, extent(inner.axes)) else rows.extent)
    if len(streamed) != 1 or not cost.interleaves_rows(target, count, streamed[0].buffer.byte_size, *codes):
        return None
    reads_along = streamed[0].index.stride(inner.axes[-1]) == 1
    return inner if reads_along and LaneChooser(target).choose(outer).along is None else None
