"""What every way of writing a loop nest shares: where it stands, and how wide its vectors should be."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fusewright.ir.indexing import Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size, extent, is_straight, walk
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Statement
from fusewright.ir.targets import CpuTarget
from fusewright.passes.schedule.cpu.lanes import Choice
from fusewright.passes.schedule.cpu.looping import lanes, vector_width
from fusewright.passes.schedule.dims import Dim, ceil_div

_UNROLLED_CODE = 96
_LIGHTEST_CODE = 4
_MOST_SCALAR_LANES = 16


class Scheduler(Cloner):
    def __init__(self, target: CpuTarget) -> None:
        super().__init__()
        self.target = target
        self.is_hot = False
        self.lanes = 0  # of the vector being written, if any
        self._has_scalar_work = False

    def set(self, dims: Sequence[Dim], position: Sequence[Index]) -> None:
        for dim, index in zip(dims, position):
            self.variables.update(dim.at(index))

    def unrolled_steps(self, body: Sequence[Statement]) -> int:
        """Up to how many iterations of this body are better written out than looped over."""
        if not self.is_hot or self._has_scalar_work or not is_straight(body):
            return 1
        return max(1, _UNROLLED_CODE // max(1, code_size(body)))

    def width(self, loop: ir.Map, choice: Choice, along: Dim) -> int:
        """The lanes of one step: several registers, so that independent chains hide each other's latency."""
        if choice.has_scalar_work or choice.local:
            return vector_width(along.extent, min(choice.register_lanes, _MOST_SCALAR_LANES), 1)
        size = code_size(loop.body)
        short = 80 if self.target.vector_registers >= 32 else 16  # so that four chains and their constants fit
        registers = 1 if not self.is_hot else 4 if size <= short else 2 if size <= 300 else 1
        spare = self.target.vector_registers // 2
        if registers == 4 and along.extent <= spare * choice.register_lanes and self._sums_down_columns(loop, along):
            return along.extent
        accumulators = sum(len(reduction.inits) for reduction in loop.reductions)
        while registers > 1 and registers * accumulators > spare:
            registers //= 2
        return vector_width(along.extent, choice.register_lanes, registers)

    def _sums_down_columns(self, loop: ir.Map, along: Dim) -> bool:
        """A matrix that the first cache cannot hold is best read once and in order, with a whole row in registers."""
        nested = [statement for statement in walk(loop.body) if isinstance(statement, ir.Map | ir.For)]
        if loop.reductions or len(nested) != 1 or not isinstance(inner := nested[0], ir.Map):
            return False
        loads = [load for load in inner.body if isinstance(load, ir.Load) and along.axis in load.index.vars]
        if len(loads) != 1 or sum(len(reduction.inits) for reduction in inner.reductions) != 1:
            return False
        read_bytes = along.extent * extent(inner.axes) * loads[0].dtype.itemsize
        is_light = code_size(inner.body) <= _LIGHTEST_CODE
        return is_light and loads[0].index.stride(along.axis) == 1 and read_bytes > self.target.level1_bytes

    def chains(self, loop: ir.Map) -> int:
        """How many accumulators a reduction inside a vector should take turns on, so as not to wait for itself."""
        if not self.lanes or self.unrolled_steps(loop.body) < 12:
            return 1
        lane_bytes = sum(init.dtype.itemsize for reduction in loop.reductions for init in reduction.inits)
        return min(4, 8 // ceil_div(self.lanes * lane_bytes, self.target.vector_bytes)) or 1

    def in_lanes(self, width: int, write: Callable[[ir.Map], None], has_scalar_work: bool = False) -> None:
        with lanes(self.builder, width) as loop:
            self.lanes, self._has_scalar_work = width, has_scalar_work
            write(loop)
            self.lanes, self._has_scalar_work = 0, False
