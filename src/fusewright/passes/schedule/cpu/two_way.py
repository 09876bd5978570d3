"""Reads a large matrix once for a kernel along its rows and a sum down its columns, as in A x and y A.

The sum goes through a few rows at a time anyway. The other kernel takes each few just before, and leaves them in cache.
"""

from __future__ import annotations

from fusewright.ir.indexing import ZERO, Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, is_pure, own_locals
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.cloning import Cloner, rebind
from fusewright.ir.kernel.ir import Kernel, Statement
from fusewright.ir.program.steps import Launch, Program, Step, step_lists
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import cpu as cost
from fusewright.passes.fusion.legality import Nest
from fusewright.passes.schedule.cpu.partial_sums import Sweeps, sweeps_of
from fusewright.passes.schedule.cpu.streams import interleave_rows


def read_matrices_once(program: Program, target: CpuTarget) -> None:
    for steps in step_lists(program):
        made: list[Step] = []
        for step in steps:
            if (
                made
                and isinstance(step, Launch)
                and isinstance(made[-1], Launch)
                and (both := _both(made[-1], step, target))
            ):
                made[-1] = both
            else:
                made.append(step)
        steps[:] = made


def _both(first: Launch, second: Launch, target: CpuTarget) -> Launch | None:
    if not any(cost.is_worth_reading_once(target, x.byte_size) for x in first.args if x in second.args):
        return None
    if not set(second.writes).isdisjoint(first.args):
        return None
    earlier, later = (rebind(x.kernel.body, dict(zip(x.kernel.params, x.args))) for x in (first, second))
    body = _together(earlier, later, target)
    if body is None and set(first.writes).isdisjoint(second.args):
        body = _together(later, earlier, target)
    if body is None:
        return None
    args = list(dict.fromkeys([*first.args, *second.args]))
    return Launch(
        second.name, Kernel(tuple(args), body), args, first.writes + second.writes, first.computes + second.computes
    )


def _only_loop(body: list[Statement]) -> ir.Map | None:
    last = body[-1] if body else None
    return last if isinstance(last, ir.Map) and not last.reductions and all(map(is_pure, body[:-1])) else None


def _together(by_rows: list[Statement], by_columns: list[Statement], target: CpuTarget) -> list[Statement] | None:
    along, down = _only_loop(by_rows), _only_loop(by_columns)
    sweeps = down and sweeps_of(down)
    if not (along and down and sweeps and _keeps_ahead(Nest(along), sweeps, by_columns)):
        return None
    rows, *rest = along.axes

    def take(builder: Builder, first: Index, count: int) -> None:
        cloner, row = Cloner(), ir.axis(count)
        cloner.renew(own_locals(along))
        cloner.variables[rows] = first + row.index
        cloner.map_over(along, [row, *cloner.fresh(rest)])
        Cloner(builder).run(interleave_rows(cloner.builder.body, target, rows.extent // count))

    left_over = Builder()
    if sweeps.swept < rows.extent:
        take(left_over, ZERO + sweeps.swept, rows.extent - sweeps.swept)
    return [*by_rows[:-1], *by_columns[:-1], *sweeps.partials(take), *left_over.body, *sweeps.run([down])]


def _keeps_ahead(along: Nest, sweeps: Sweeps, by_columns: list[Statement]) -> bool:
    """Do both go through the rows of one matrix, and does each term of the sum read only what its own row wrote?"""
    terms, rows = sweeps.terms, along.loop.axes[0]
    if along.contraction or not along.can_merge or [axis.extent for axis in terms.axes] != [rows.extent]:
        return False
    summed, everything = Nest(terms), effects(by_columns)
    for buffer in (buffer for buffer in along.effects.writes if buffer in everything.loads):
        footprint = along.footprint(buffer)
        if not footprint or len(summed.effects.loads.get(buffer, ())) < len(everything.loads[buffer]):
            return False
        if summed.reading_grain(buffer, footprint) != rows.extent:
            return False
    matrix = max(summed.effects.loads, key=lambda buffer: buffer.size)
    accesses = [*along.effects.loads.get(matrix, ()), *along.effects.stores.get(matrix, ())]
    return {index.stride(rows) for index in accesses} == {summed.effects.loads[matrix][0].stride(terms.axes[0])}
