"""What every way of writing a loop nest shares: where it stands, and how wide its vectors should be."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fusewright.ir.indexing import Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import bodies, code_size, extent, is_straight, longest_chain, walk, work
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Statement
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import cpu as cost
from fusewright.passes.schedule.cpu.lanes import Choice, LaneChooser
from fusewright.passes.schedule.cpu.looping import lanes
from fusewright.passes.schedule.dims import Dim
from fusewright.passes.schedule.sums import rounded


class Scheduler(Cloner):
    def __init__(self, target: CpuTarget) -> None:
        super().__init__()
        self.target = target
        self.chooser = LaneChooser(target)
        self.is_hot = False
        self.lanes = 0  # of the vector being written, if any
        self._has_scalar_work = False
        self._sum_registers: dict[int, int] = {}  # by the number of terms

    def set(self, dims: Sequence[Dim], position: Sequence[Index]) -> None:
        for dim, index in zip(dims, position):
            self.variables.update(dim.at(index))

    def unrolled_steps(self, body: Sequence[Statement]) -> int:
        """Up to how many iterations of this body are better written out than looped over."""
        if not self.is_hot or self._has_scalar_work or not is_straight(body):
            return 1
        folds = any(isinstance(statement, ir.IndexValue | ir.Within) for statement in body)
        return cost.unrolled_steps(self.target, code_size(body), self.lanes, folds)

    def width(self, loop: ir.Map, choice: Choice, along: Dim) -> int:
        """The lanes of one step: several registers, so that independent chains hide each other's latency."""
        if choice.rows:
            return choice.register_lanes * (choice.registers or 1)
        if choice.has_scalar_work or choice.local:
            return cost.vector_width(along.extent, min(choice.register_lanes, cost.MOST_SCALAR_LANES), 1)
        registers = choice.registers or self._registers(loop, self.is_hot)
        if any(rounded(loop)):
            registers = self._sum_registers.get(extent(loop.axes), registers)
        if self.is_hot and self._reads_down_columns(loop, along):
            return cost.strip_width(self.target, along.extent, choice.register_lanes)
        width = cost.vector_width(along.extent, choice.register_lanes, registers)
        return width if loop.reductions else min(width, self.chooser.mask_lanes(loop, along) or width)

    def add_alike(self, body: Sequence[Statement], repeats: bool) -> None:
        """Give a kernel's sums of one length the same order, however much else their loops do.

        A solver compares such sums, and stalls if equal terms give different totals.
        """
        for nest in body:
            if not isinstance(nest, ir.Map):
                for inner in bodies(nest):
                    self.add_alike(inner, repeats)
            elif sums := [loop for loop in walk([nest]) if isinstance(loop, ir.Map) and any(rounded(loop))]:
                is_hot = cost.is_hot(work([nest]), repeats)
                for loop in sums:
                    terms, own = extent(loop.axes), self._registers(loop, is_hot)
                    self._sum_registers[terms] = min(own, self._sum_registers.get(terms, own))

    def _registers(self, loop: ir.Map, is_hot: bool) -> int:
        if not is_hot:
            return 1
        accumulators = sum(len(reduction.inits) for reduction in loop.reductions)
        sizes = extent(loop.axes), code_size(loop.body), longest_chain(loop.body), _widest_code(loop.body)
        return cost.vector_registers(self.target, *sizes, accumulators)

    def _reads_down_columns(self, loop: ir.Map, along: Dim) -> bool:
        """Is it a light sum down the columns of one large matrix?"""
        nested = [statement for statement in walk(loop.body) if isinstance(statement, ir.Map | ir.For)]
        if loop.reductions or len(nested) != 1 or not isinstance(inner := nested[0], ir.Map):
            return False
        loads = [load for load in inner.body if isinstance(load, ir.Load) and along.axis in load.index.vars]
        if len(loads) != 1 or sum(len(reduction.inits) for reduction in inner.reductions) != 1:
            return False
        read_bytes = extent(loop.axes) * extent(inner.axes) * loads[0].dtype.itemsize
        pays = cost.reads_wide_strips(self.target, code_size(inner.body), code_size(loop.body), read_bytes)
        return pays and loads[0].index.stride(along.axis) == 1

    def chains(self, loop: ir.Map) -> int:
        """How many accumulators a reduction inside a vector should take turns on, so as not to wait for itself."""
        if not self.lanes or self.unrolled_steps(loop.body) == 1:
            return 1
        lane_bytes = sum(init.dtype.itemsize for reduction in loop.reductions for init in reduction.inits)
        return cost.chains(self.target, self.lanes * lane_bytes, code_size(loop.body))

    def in_lanes(self, width: int, write: Callable[[ir.Map], None], has_scalar_work: bool = False) -> None:
        with lanes(self.builder, width) as loop:
            self.lanes, self._has_scalar_work = width, has_scalar_work
            write(loop)
            self.lanes, self._has_scalar_work = 0, False


def _widest_code(body: list[Statement]) -> int:
    """The part of its `code_size` that is in its widest floats."""
    ops = [op for op in walk(body) if isinstance(op, ir.Op)]
    widest = max((op.dtype.bits for op in ops if op.dtype.is_float), default=0)
    return code_size(body) - code_size(op for op in ops if op.dtype.is_float and op.dtype.bits < widest)
