"""Lays one piece of a kernel out on a grid: a thread or a team for each point of its loop, or one workgroup for all."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import extent, is_pure, is_straight, walk
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.ir.targets import GpuTarget
from fusewright.passes.cost import gpu as cost
from fusewright.passes.schedule.dims import ceil_div, dims_of
from fusewright.passes.schedule.gpu.contractions import ScalarTile
from fusewright.passes.schedule.gpu.matrices import MatrixTile
from fusewright.passes.schedule.gpu.outlines import most_trips
from fusewright.passes.schedule.gpu.pauses import must_pause
from fusewright.passes.schedule.gpu.plans import Team, can_spread, team_for_all, team_for_point, unroll_factor
from fusewright.passes.schedule.gpu.teams import Divergence, TeamWriter
from fusewright.passes.schedule.gpu.threads import ThreadWriter
from fusewright.passes.schedule.gpu.tilings import find_tiling
from fusewright.passes.schedule.gpu.transposes import find_transpose, write_transpose
from fusewright.passes.schedule.gpu.workgroups import Grid


def write_grid(
    statements: list[Statement], visible: Sequence[Buffer], target: GpuTarget, without: Collection[str]
) -> tuple[list[Statement], list[Buffer]]:
    """The scheduled statements, and the scratch memory that they need."""
    outside = set(visible)
    grid = _choose(statements, outside, target, without)
    if must_pause(grid.builder.body, target):
        grid = _without_teams(statements, outside, replace(target, max_unroll=1))
    return grid.builder.body, grid.scratch


def _outer_loop(statements: list[Statement]) -> ir.Map | None:
    """The last statement, if the others are only values and workgroups can share out its iterations."""
    match statements:
        case [*before, ir.Map() as loop] if not loop.reductions and can_spread(loop) and all(map(is_pure, before)):
            return loop
    return None


def _without_teams(statements: list[Statement], outside: set[Buffer], target: GpuTarget) -> Grid:
    """Nothing can pause inside an atomic update, so one thread makes all those whose combiners loop."""
    combiners = [s.combiner.body for s in walk(statements) if isinstance(s, ir.Accumulate)]
    if (loop := _outer_loop(statements)) and all(is_straight(body) and not most_trips(body) for body in combiners):
        return _thread_for_each(statements[:-1], loop, outside, target)
    return _one_group(statements, Team(1), outside, target)


def _choose(statements: list[Statement], outside: set[Buffer], target: GpuTarget, without: Collection[str]) -> Grid:
    before, loop = statements[:-1], _outer_loop(statements)
    if loop is None:
        return _one_group(statements, team_for_all(statements, target), outside, target)
    if "product-tiles" not in without and (tiling := find_tiling(loop, target)):
        return (MatrixTile if tiling.matrix_type else ScalarTile)(loop, tiling, target).write(before, outside)
    if "transpose-tiles" not in without and (transpose := find_transpose(loop, outside)):
        return write_transpose(before, loop, transpose, target)
    team = team_for_point(loop, outside, target)
    if team is None:
        return _thread_for_each(before, loop, outside, target)
    try:
        return _team_for_each(before, loop, team, outside, target)
    except Divergence:
        return _team_for_each(before, loop, Team(max(team.size, target.subgroup_threads)), outside, target)


def _one_group(statements: list[Statement], team: Team, outside: set[Buffer], target: GpuTarget) -> Grid:
    grid = Grid(1, team.size, target)
    thread = ThreadWriter(grid)
    with grid.each_thread():
        if team.size > 1:
            TeamWriter(grid, thread, team).write(statements, outside)
        else:
            thread.place_locals(statements, outside)
            thread.run(statements)
    return grid


def _thread_for_each(before: list[Statement], loop: ir.Map, outside: set[Buffer], target: GpuTarget) -> Grid:
    """Or for each vector, and then for each iteration that is left over."""
    points = extent(loop.axes)
    lanes = unroll_factor(loop, target, points if cost.has_leftovers(target, points) else points & -points)
    vectors, rest = divmod(points, lanes)
    count = vectors + rest
    most = cost.GROUP_THREADS if count >= target.resident_threads else cost.GROUP_THREADS // 2
    threads = min(count, cost.usual_threads(target), most)
    grid = Grid(ceil_div(count, threads), threads, target)
    thread = ThreadWriter(grid)
    thread.place_locals(loop.body, outside)
    with grid.each_thread():
        thread.run(before)
        is_vector, spare = grid.builder.within(grid.number, vectors), grid.number - vectors
        thread.only_if(is_vector, [], partial(thread.iterations, loop, grid.number * lanes, lanes))
        thread.only_if(
            grid.builder.within(spare, rest), [], partial(thread.iterations, loop, spare + vectors * lanes, 1)
        )
    return grid


def _team_for_each(before: list[Statement], loop: ir.Map, team: Team, outside: set[Buffer], target: GpuTarget) -> Grid:
    points = extent(loop.axes)
    grid = Grid(ceil_div(points, team.per_group), team.size * team.per_group, target)
    thread = ThreadWriter(grid)
    writer = TeamWriter(grid, thread, team)
    with grid.each_thread():
        thread.run(before)
        point = grid.group.index * team.per_group + writer.slot
        writer.is_active = grid.builder.within(point, points)
        thread.go_to(dims_of(loop), thread.clamped(point, points))
        writer.write(loop.body, outside)
    return grid
