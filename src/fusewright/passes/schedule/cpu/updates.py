"""Shares a scatter among threads. Each owns some rows of the target, and goes through all the updates for its own.

The updates of one element keep their order, so the result has the same bits for any number of threads.
"""

from __future__ import annotations

from dataclasses import replace

from fusewright.ir.graph.dtypes import PRED, unsigned
from fusewright.ir.indexing import Index, Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, extent, is_pure, walk
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.ir import Statement
from fusewright.ir.kernel.scalar import Scalar
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import cpu as cost


def share_updates(body: list[Statement], target: CpuTarget) -> list[Statement]:
    """The body as a loop over tasks, if it is one loop that tests each update and then makes it."""
    *before, loop = body
    if target.threads == 1 or not isinstance(loop, ir.Map) or loop.reductions:
        return body
    *first, update = loop.body
    if not isinstance(update, ir.If) or not all(map(is_pure, [*before, *first])) or not (found := _row(update)):
        return body
    row, row_bytes = found
    if not (run := cost.owned_rows(row.var.extent, row_bytes, target.threads)):
        return body
    builder, task = Builder(), ir.axis(min(target.threads, row.var.extent))
    number = Scalar(builder, row.value).bitcast(unsigned(row.value.dtype.bits))
    number = number.op("divide", run).op("remainder", task.extent)
    is_own = number.equal(Scalar(builder, builder.index_value(task.index, number.dtype)))
    guarded = ir.If(builder.op("and", PRED, update.condition, is_own.value), update.body)
    own = replace(loop, body=[*first, *builder.body, guarded])
    return [ir.Map((task,), [*before, own], binding=ir.Binding.TASKS)]


def _row(update: ir.If) -> tuple[ir.Bind, int] | None:
    """A number, known before the test, that is equal in any two updates that meet; and the bytes of an update."""
    updates = [statement for statement in walk(update.body) if isinstance(statement, ir.Accumulate)]
    if not updates or effects(update.body).stores:
        return None
    places = [pair for each in updates for pair in zip(each.buffers, each.indices)]
    written = sum(_span(index, update) * buffer.dtype.itemsize for buffer, index in places)
    rows = (s for s in update.body if isinstance(s, ir.Bind) and s.value not in update.body)
    return next(((s, written) for s in rows if all(_is_digit(s.var, at) for _, at in places)), None)


def _span(index: Index, update: ir.If) -> int:
    """How many elements one update writes through this index."""
    loops = (statement for statement in walk(update.body) if isinstance(statement, ir.Map))
    return extent(axis for loop in loops for axis in loop.axes if axis in index.vars)


def _is_digit(var: Var, index: Index) -> bool:
    stride = index.stride(var)
    return bool(stride and stride > 0 and index // stride % var.extent == var.index)
