"""Gives each long stage of a loop over a few rows a loop of its own, which has tasks for more threads than rows.

This depends on the number of threads, and a stage's lanes may change with it. So it leaves a loop that reduces floats.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, extent, walk, work
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.passes.cost import cpu as cost
from fusewright.passes.schedule.blocks import join_perfect_nest
from fusewright.passes.schedule.pieces import separate


def spread_stages(body: list[Statement], params: Sequence[Buffer], threads: int) -> list[Statement]:
    spread: list[Statement] = []
    for loop in body:
        if not isinstance(loop, ir.Map) or not _has_work_for_more(loop, threads):
            spread.append(loop)
            continue
        elsewhere = effects(other for other in body if other is not loop)
        outside = {*params, *elsewhere.reads, *elsewhere.writes}
        pieces, _ = separate(loop.body, outside, cost.SPREAD_WORK // extent(loop.axes), loop.axes)
        for statement in (statement for piece in pieces for statement in piece):
            spread += (isinstance(statement, ir.Map) and join_perfect_nest(statement)) or [statement]
    return spread


def _has_work_for_more(loop: ir.Map, threads: int) -> bool:
    rows = extent(loop.axes)
    if loop.reductions or 2 * rows > threads:
        return False
    stages = (stage for stage in loop.body if isinstance(stage, ir.Map) and not stage.reductions)
    inits = (x for s in walk(loop.body) if isinstance(s, ir.Map) for each in s.reductions for x in each.inits)
    return any(rows * work([stage]) >= cost.SPREAD_WORK for stage in stages) and not any(
        x.dtype.is_float for x in inits
    )
