"""Keeps a scatter's long sums accurate, for threads that make its updates in any order.

A small target has copies that take the runs of updates in turn, so that fewer threads also wait for one element.
Where that still leaves too many terms for each, the thread that makes a picked update sets its sum aside.
"""

from __future__ import annotations

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import flat, walk
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Statement
from fusewright.ir.kernel.scalar import Scalar
from fusewright.passes.cost import gpu as cost
from fusewright.passes.schedule.dims import ceil_div
from fusewright.passes.schedule.scatters import RUN, Aside, Partials, find_scatter, updated_elements, with_updates


def shorten_sums(body: list[Statement]) -> list[Statement]:
    scatters = (find_scatter(statement) for statement in walk(body) if isinstance(statement, ir.Map))
    return _Shortener().run(body) if any(found and found.drifts(found.count) for found in scatters) else body


class _Shortener(Cloner):
    def map(self, old: ir.Map) -> None:
        if not (scatter := find_scatter(old)) or not scatter.drifts(scatter.count):
            super().map(old)
            return
        builder, runs = self.builder, ceil_div(scatter.count, RUN)
        parts = min(runs, cost.scatter_copies(updated_elements([old]), scatter.target_elements))
        partials = Partials(scatter, parts) if parts > 1 else None
        aside = Aside(scatter) if scatter.drifts(ceil_div(runs, parts) * RUN) else None
        if partials:
            with builder.map([part := ir.axis(parts)]):
                partials.clear(builder, part.index)
        with builder.map(self.fresh(old.axes)):
            number, body = self.index(flat(scatter.meeting)), old.body
            self.buffers = partials.of(number // RUN % parts) if partials else {}
            if aside:
                self.variables[aside.run] = number // RUN
                picked = aside.picked(builder, number // RUN)
                is_picked = picked.equal(Scalar(builder, builder.index_value(number, picked.dtype))).value
                body = with_updates(body, lambda update: [update, ir.If(is_picked, aside.moves(update))])
            self.run(body)
            self.buffers = {}
        if partials:
            partials.add_up(builder)
        if aside:
            self.run(aside.put_back())
