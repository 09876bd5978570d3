"""Rewrites a kernel's outermost loops until each has enough iterations to keep a whole device busy."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import backward_slice, effects, extent, is_pure, uses, walk, work
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.combiners import regrouping
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.ir.kernel.pruning import prune
from fusewright.ir.targets import GpuTarget
from fusewright.passes.schedule.blocks import BlockSplit
from fusewright.passes.schedule.dims import ceil_div, dims_of, volume
from fusewright.passes.schedule.gpu.contractions import find_tiling
from fusewright.passes.schedule.gpu.pieces import LARGE_WORK, separate
from fusewright.passes.schedule.gpu.plans import COLUMN_TEAM, ROW_TEAM, can_spread, goes_along_rows
from fusewright.passes.schedule.gpu.target import power_above

_STEPS_IN_A_BLOCK = 16  # for each thread, at least
_FEWEST_BLOCKS = 4
_FEW_POINTS = 128


def widen(body: list[Statement], params: Sequence[Buffer], target: GpuTarget) -> list[Statement]:
    done: list[Statement] = []
    pending = body[::-1]
    while pending:
        loop = pending.pop()
        if not isinstance(loop, ir.Map) or not can_spread(loop):
            done.append(loop)
        elif joined := _join_perfect_nest(loop):
            pending += joined[::-1]
        elif work([loop]) < LARGE_WORK:
            done.append(loop)
        elif found := _split_reduction(loop, target):
            split, needed = found
            done += split.partials([], needed)
            pending = split.run([loop, *pending[::-1]])[::-1]
        elif stages := _separate_stages(loop, params, [*done, *pending], target):
            pending += stages[::-1]
        else:
            done.append(loop)
    return done


def _loops_inside(loop: ir.Map) -> list[Statement]:
    return [statement for statement in loop.body if not is_pure(statement) and not isinstance(statement, ir.Store)]


def _reads_own_stores(statements: list[Statement], loop: ir.Map) -> bool:
    return not set(effects(statements).loads).isdisjoint(effects([loop]).writes)


def _join_perfect_nest(loop: ir.Map) -> list[Statement] | None:
    inside = [statement for statement in loop.body if not is_pure(statement)]
    if loop.reductions or len(inside) != 1 or not isinstance(inner := inside[0], ir.Map) or inner.reductions:
        return None
    before = loop.body[: loop.body.index(inner)]
    if _reads_own_stores(before, loop):
        return None
    return Cloner().run([ir.Map((*loop.axes, *inner.axes), [*before, *inner.body])])


def _split_reduction(loop: ir.Map, target: GpuTarget) -> tuple[BlockSplit, list[Statement]] | None:
    """How to cut a reduction that has few results into blocks, and what a block needs of the loop around it."""
    needed: list[Statement] = []
    if loop.reductions:
        outer, inner, team = ir.Map(()), loop, ROW_TEAM
    else:
        inside = _loops_inside(loop)
        if len(inside) != 1 or not isinstance(only := inside[0], ir.Map) or not only.reductions:
            return None
        outer, inner, team = loop, only, ROW_TEAM if goes_along_rows(loop) else COLUMN_TEAM
        needed = backward_slice(loop.body, [used for statement in walk([inner]) for used in uses(statement)])
        if not can_spread(inner) or effects([inner]).writes or _reads_own_stores([*needed, inner], loop):
            return None
    dims = dims_of(inner)
    wanted = target.resident_threads // (extent(outer.axes) * team)
    steps = _STEPS_IN_A_BLOCK if work(inner.body) < LARGE_WORK // team else 1
    block = power_above(max(ceil_div(dims[0].extent, max(wanted, 1)), team * steps // volume(dims[1:])))
    if tiling := find_tiling(loop, target):
        block = tiling.depth_block(target)
    if dims[0].extent // block < (2 if loop.reductions else _FEWEST_BLOCKS):
        return None
    regroupings = [found for reduction in inner.reductions if (found := regrouping(reduction.combiner))]
    return BlockSplit(outer, inner, regroupings, block), needed


def _separate_stages(
    loop: ir.Map, params: Sequence[Buffer], others: list[Statement], target: GpuTarget
) -> list[Statement] | None:
    """A few long rows, each with several stages, become a loop for each stage. So do any with a stage to tile."""
    stages, points = _loops_inside(loop), extent(loop.axes)
    large = [stage for stage in stages if isinstance(stage, ir.Map) and work([stage]) >= LARGE_WORK]
    is_long = points <= _FEW_POINTS and any(work([stage]) >= 2 * LARGE_WORK for stage in large)
    can_tile = any(find_tiling(stage, target, points) for stage in large)
    if loop.reductions or len(stages) < 2 or not (is_long or can_tile):
        return None
    elsewhere = effects(others)
    outside = {*params, *elsewhere.reads, *elsewhere.writes}
    pieces, between = separate(loop.body, outside, loop.axes)
    return prune([statement for piece in pieces for statement in piece.statements], {*outside, *between})
