"""How a kernel goes through its buffers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fusewright.ir.indexing import Index, Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import bodies, effects, extent
from fusewright.ir.kernel.contraction import find_contraction
from fusewright.ir.kernel.ir import Buffer, Kernel, Statement
from fusewright.ir.program.steps import Launch
from fusewright.passes.cost import reordering as cost
from fusewright.passes.cost.cpu import fills_lanes


class Walk(NamedTuple):
    """An axis of a loop counts the rows of a buffer, which have this length."""

    buffer: Buffer
    length: int
    axis: Var


class Survey:
    """The counts are of elements that one launch loads or stores."""

    def __init__(self, kernel: Kernel, work: int) -> None:
        self._params, self.work = kernel.params, work
        self.kept = set[Buffer]()  # by routines, sorts and tiled products, which need them as they are
        self.uses = Counter[Buffer]()
        self.awkward = Counter[Buffer]()  # that lie badly for lanes
        self.in_step = Counter[Walk]()  # in the row that the axis counts, and not in a neighbour, as a stencil's are
        self._visit(kernel.body, (), 1)

    def buffers_of(self, launch: Launch) -> dict[Buffer, Buffer]:
        """What each of the kernel's stands for. A local stands for itself."""
        return {own: own for own in (*self.uses, *self.kept)} | dict(zip(self._params, launch.args))

    @property
    def touched_bytes(self) -> int:
        return sum(min(self.uses[param], param.size) * param.dtype.itemsize for param in self._params)

    def _visit(self, body: Sequence[Statement], around: Sequence[ir.Map], times: int) -> None:
        for statement in body:
            if type(statement) is ir.Op:
                continue
            if isinstance(statement, ir.Load | ir.Store):
                self._note(statement.buffer, statement.index, around, times)
            elif isinstance(statement, ir.Accumulate):
                for buffer, index in zip(statement.buffers, statement.indices):
                    self._note(buffer, index, around, times)
            elif isinstance(statement, ir.Call | ir.Sort) or _is_tiled(statement):
                done = effects([statement])
                self.kept.update(done.reads, done.writes)
            elif isinstance(statement, ir.Map):
                self._visit(statement.body, (*around, statement), times * extent(statement.axes))
            else:
                trips = statement.trips if isinstance(statement, ir.For | ir.While) else 1
                for inner in bodies(statement):
                    self._visit(inner, around, times * trips)

    def _note(self, buffer: Buffer, index: Index, around: Sequence[ir.Map], times: int) -> None:
        self.uses[buffer] += times
        if not any(fills_lanes(loop.axes[-1].extent, index.stride(loop.axes[-1])) for loop in around):
            self.awkward[buffer] += times
        for axis in (axis for loop in around for axis in loop.axes if axis.extent >= cost.FEWEST_ROWS):
            if (length := index.stride(axis) or 0) > 0 and not buffer.size % (matrix := axis.extent * length):
                self.in_step[Walk(buffer, length, axis)] += times * (abs(index.const) % matrix < length)


def _is_tiled(statement: Statement) -> bool:
    found = find_contraction(statement) if isinstance(statement, ir.Map) else None
    return bool(found and cost.leaves_product(found))
