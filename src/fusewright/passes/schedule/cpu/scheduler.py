"""Clones a kernel, turning each `Map` into serial loops, vectors and tasks."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence

from fusewright.ir.indexing import Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size, extent, is_pure, is_straight, walk, work
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.contraction import find_contraction
from fusewright.ir.kernel.ir import Block, Buffer, Statement, Value
from fusewright.ir.targets import CpuTarget
from fusewright.passes.schedule.cpu import contractions, reductions
from fusewright.passes.schedule.cpu.lanes import Choice, LaneChooser
from fusewright.passes.schedule.cpu.looping import Tasks, in_last, lanes, vector_width
from fusewright.passes.schedule.cpu.transposes import find_crossing
from fusewright.passes.schedule.dims import Dim, ceil_div, even_block, volume
from fusewright.passes.schedule.serial import Serial, fold, update_in_turn

# A nest that does less than this in all is not worth more code, which takes time to compile.
_HOT_WORK = 1 << 16
_ASSUMED_REPEATS = 64
_UNROLLED_CODE = 96
_LIGHTEST_CODE = 4
_MOST_SCALAR_LANES = 16


class Scheduler(Cloner):
    def __init__(self, target: CpuTarget, repeats: bool, without: Collection[str] = ()) -> None:
        super().__init__()
        self.target = target
        self.chooser = LaneChooser(target)
        self._repeats = repeats
        self._makes_tasks = target.threads > 1 and "tasks" not in without
        self._makes_tiles = "register-tiles" not in without
        self._is_hot = False
        self._depth = 0
        self._lanes = 0  # of the vector being written, if any
        self._has_scalar_work = False

    def schedule(self, body: list[Statement], in_parallel: bool) -> list[Statement]:
        self._repeats = self._repeats or any(isinstance(statement, ir.While) for statement in body)
        if in_parallel and self._makes_tasks:
            *before, last = body
            if (
                isinstance(last, ir.Map)
                and not last.reductions
                and not _accumulates(last)
                and all(map(is_pure, before))
            ):
                self._nest(last, Tasks(self.builder, self.target.threads, lambda: self.run(before)))
                return self.builder.body
        return self.run(body)

    def map(self, old: ir.Map) -> None:
        self._nest(old, Serial(self.builder, _accumulates(old)))

    def accumulate(
        self, buffers: Sequence[Buffer], indices: Sequence[Index], values: Sequence[Value], combiner: Block
    ) -> None:
        update_in_turn(self.builder, buffers, indices, values, combiner)

    def set(self, dims: Sequence[Dim], position: Sequence[Index]) -> None:
        for dim, index in zip(dims, position):
            self.variables.update(dim.at(index))

    def unrolled_steps(self, body: Sequence[Statement]) -> int:
        """Up to how many iterations of this body are better written out than looped over."""
        if not self._is_hot or self._has_scalar_work or not is_straight(body):
            return 1
        return max(1, _UNROLLED_CODE // max(1, code_size(body)))

    def width(self, loop: ir.Map, choice: Choice, along: Dim) -> int:
        """The lanes of one step: several registers, so that independent chains hide each other's latency."""
        if choice.has_scalar_work:
            return vector_width(along.extent, min(choice.register_lanes, _MOST_SCALAR_LANES), 1)
        size = code_size(loop.body)
        short = 80 if self.target.vector_registers >= 32 else 16  # so that four chains and their constants fit
        registers = 1 if not self._is_hot else 4 if size <= short else 2 if size <= 300 else 1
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
        if not self._lanes or self.unrolled_steps(loop.body) < 12:
            return 1
        lane_bytes = sum(init.dtype.itemsize for reduction in loop.reductions for init in reduction.inits)
        return min(4, 8 // ceil_div(self._lanes * lane_bytes, self.target.vector_bytes)) or 1

    def in_lanes(self, width: int, write: Callable[[ir.Map], None], has_scalar_work: bool = False) -> None:
        with lanes(self.builder, width) as loop:
            self._lanes, self._has_scalar_work = width, has_scalar_work
            write(loop)
            self._lanes, self._has_scalar_work = 0, False

    def _nest(self, old: ir.Map, outer: Serial) -> None:
        if not self._depth:
            self._is_hot = work([old]) * (_ASSUMED_REPEATS if self._repeats else 1) >= _HOT_WORK
        self._depth += 1
        choice = self.chooser.choose(old)
        if self._lanes:
            choice = Choice(choice.dims, choice.cost)
        may_tile = self._makes_tiles and not self._lanes
        if old.reductions:
            reductions.write(self, old, choice)
        elif may_tile and (found := find_contraction(old)) and contractions.pays(old, found, self._is_hot):
            contractions.write(self, old, found, outer)
        elif choice.along:
            self._vectors(old, choice, choice.along, outer)
        else:
            with outer.over([dim.extent for dim in choice.dims]) as position:
                self.set(choice.dims, position)
                self.run(old.body)
        self._depth -= 1

    def _vectors(self, old: ir.Map, choice: Choice, along: Dim, outer: Serial) -> None:
        builder = self.builder
        others = [dim for dim in choice.dims if dim is not along]
        if crossing := find_crossing(old, along, others, self.target.vector_bytes):
            choice = dataclasses.replace(choice, has_scalar_work=not crossing.is_whole)
            crossing.write(self, others, self.width(old, choice, along), outer)
            return
        width = self.width(old, choice, along)
        steps, rest = divmod(along.extent, width)
        each = even_block(steps, ceil_div(steps * volume(others), outer.wanted))
        with outer.over([*(dim.extent for dim in others), ceil_div(steps, each)]) as (*position, block):
            self.set(others, position)

            def body(index: Index) -> None:
                self.set([along], [index])
                self.run(old.body)

            def whole_vectors(loop: ir.Map) -> None:
                def step(number: Index, _: list[Value]) -> list[Value]:
                    body((block * each + number) * width + loop.axes[0].index)
                    return []

                fold(builder, each, [], step, min(2, self.unrolled_steps(old.body)), steps - block * each)

            self.in_lanes(width, whole_vectors, choice.has_scalar_work)
            if rest:
                with in_last(builder, block, ceil_div(steps, each)):
                    self.in_lanes(rest, lambda loop: body(loop.axes[0].index + steps * width), choice.has_scalar_work)


def _accumulates(loop: ir.Map) -> bool:
    return any(isinstance(statement, ir.Accumulate) for statement in walk(loop.body))
