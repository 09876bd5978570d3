"""Rewrites a kernel's outermost loops until each has enough iterations to keep a whole device busy."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir.indexing import delinearize
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, extent, work
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.ir.targets import GpuTarget
from fusewright.passes.cost import gpu as cost
from fusewright.passes.schedule.blocks import BlockSplit, find_reduction, join_perfect_nest, loops_inside
from fusewright.passes.schedule.dims import ceil_div, dims_of, volume
from fusewright.passes.schedule.gpu.columns import join_columns
from fusewright.passes.schedule.gpu.plans import can_spread, goes_along_rows
from fusewright.passes.schedule.gpu.sizes import power_above
from fusewright.passes.schedule.gpu.tilings import find_tiling
from fusewright.passes.schedule.pieces import separate


def widen(body: list[Statement], params: Sequence[Buffer], target: GpuTarget) -> list[Statement]:
    done: list[Statement] = []
    pending = body[::-1]
    while pending:
        loop = pending.pop()
        if not isinstance(loop, ir.Map) or not can_spread(loop):
            done.append(loop)
        elif joined := join_perfect_nest(loop):
            pending += joined[::-1]
        elif work([loop]) < cost.LARGE_WORK:
            done.append(loop)
        elif joined := _join_terms_or_columns(loop, target):
            pending += joined[::-1]
        elif split := _split_reduction(loop, target):
            done += split.partials()
            pending = split.run([loop, *pending[::-1]])[::-1]
        elif stages := _separate_stages(loop, params, [*done, *pending], target):
            pending += stages[::-1]
        else:
            done.append(loop)
    return done


def _join_terms_or_columns(loop: ir.Map, target: GpuTarget) -> list[Statement] | None:
    """A tiled sum that is to be cut gets one axis, since a convolution's first is too short to cut."""
    if not (tiling := find_tiling(loop, target)):
        return join_columns(loop, target)
    inner = tiling.found.inner
    if len(dims_of(inner)) == 1 or tiling.depth_block(target) == tiling.found.depth:
        return None
    return _Flattener(inner).run([loop])


class _Flattener(Cloner):
    def __init__(self, inner: ir.Map) -> None:
        super().__init__()
        self._inner = inner

    def map(self, old: ir.Map) -> None:
        if old is not self._inner:
            super().map(old)
            return
        dims, term = dims_of(old), ir.axis(extent(old.axes))
        for dim, index in zip(dims, delinearize(term.index, [dim.extent for dim in dims])):
            self.variables.update(dim.at(index))
        self.map_over(old, [term])


def _split_reduction(loop: ir.Map, target: GpuTarget) -> BlockSplit | None:
    """How to cut a reduction that has few results into blocks."""
    if not (found := find_reduction(loop)):
        return None
    outer, inner, _ = found
    if tiling := find_tiling(loop, target):
        block = tiling.depth_block(target)
        return BlockSplit(found, block) if block < dims_of(inner)[0].extent else None
    team = cost.ROW_TEAM if loop is inner or goes_along_rows(loop) else cost.COLUMN_TEAM
    dims = dims_of(inner)
    wanted = target.resident_threads // (extent(outer.axes) * team)
    steps = cost.STEPS_IN_A_BLOCK if work(inner.body) < cost.LARGE_WORK // team else 1
    block = power_above(max(ceil_div(dims[0].extent, max(wanted, 1)), team * steps // volume(dims[1:])))
    if dims[0].extent // block < (2 if loop.reductions else cost.FEWEST_BLOCKS):
        return None
    return BlockSplit(found, block)


def _separate_stages(
    loop: ir.Map, params: Sequence[Buffer], others: list[Statement], target: GpuTarget
) -> list[Statement] | None:
    """A few long rows, each with several stages, become a loop for each stage. So do any with a stage to tile."""
    stages, points = loops_inside(loop), extent(loop.axes)
    large = [stage for stage in stages if isinstance(stage, ir.Map) and work([stage]) >= cost.LARGE_WORK]
    is_long = points <= cost.FEW_POINTS and any(work([stage]) >= 2 * cost.LARGE_WORK for stage in large)
    can_tile = any(find_tiling(stage, target, points) for stage in large)
    if loop.reductions or len(stages) < 2 or not (is_long or can_tile):
        return None
    elsewhere = effects(others)
    outside = {*params, *elsewhere.reads, *elsewhere.writes}
    return [statement for piece in separate(loop.body, outside, cost.LARGE_WORK, loop.axes)[0] for statement in piece]
