"""For a device whose loops end silently once a subgroup has taken so many trips in all, as lavapipe's do.

A kernel that might take more saves its state and pauses before then. The host launches it again until every thread has
finished. Its threads must not wait for each other, so such a kernel is laid out without teams.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

from fusewright.ir.graph.dtypes import PRED, S32
from fusewright.ir.indexing import ZERO, Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import bodies, effects, results, walk
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Buffer, Kernel, Statement, Value
from fusewright.ir.kernel.scalar import Scalar, Variable
from fusewright.ir.program.steps import Launch, Loop, Step, nested
from fusewright.ir.targets import GpuTarget
from fusewright.passes.schedule.gpu.outlines import Outline, Region, Run, most_trips
from fusewright.passes.schedule.gpu.workgroups import Grid, Place
from fusewright.passes.schedule.serial import Serial

# Threads that stand in different loops take each other's trips as well. No such device runs more together. The idle
# lanes that fill a subgroup up count too, since they loop on the zeros that they read; beside a lone thread, as one.
_LOCKSTEP = 16
_SAVED_SHARE = 16  # saving locals may take one trip in this many, and so may restoring them

# What a thread is doing. A positive number says that it is on its way back to that checkpoint.
_RUNNING = 0
_STOPPED = -1

Schedule = Callable[[Kernel], list[Kernel]]


def must_pause(statements: list[Statement], target: GpuTarget) -> bool:
    return target.loop_trips is not None and most_trips(statements) >= target.loop_trips


def pause_long_kernels(steps: list[Step], target: GpuTarget, schedule: Schedule) -> None:
    made: dict[Kernel, list[Kernel]] = {}

    def relaunch(launch: Launch) -> list[Step]:
        kernel = launch.kernel
        if kernel not in made:
            made[kernel] = _kernels(kernel, target, schedule) if must_pause(kernel.body, target) else []
        if not made[kernel]:
            return [launch]
        scratch = {param: Buffer(param.dtype, param.size, param.name) for param in made[kernel][-1].params}
        args = scratch | dict(zip(kernel.params, launch.args))
        start, clear, run = (replace(launch, kernel=k, args=[args[p] for p in k.params]) for k in made[kernel])
        return [start, Loop(launch.computes[-1], [clear, run], clear.args[0], [])]

    def visit(steps: list[Step]) -> None:
        for step in steps:
            for inner in nested(step):
                visit(inner)
        steps[:] = [new for step in steps for new in (relaunch(step) if isinstance(step, Launch) else [step])]

    visit(steps)


def _kernels(kernel: Kernel, target: GpuTarget, schedule: Schedule) -> list[Kernel]:
    """One that sets all threads running, one that clears the flag `unfinished`, and the one that pauses."""
    writer = _Writer(kernel, target)
    return [*schedule(_zeroing(writer.positions)), *schedule(_zeroing(writer.unfinished)), writer.write()]


def _zeroing(buffer: Buffer) -> Kernel:
    builder, axis = Builder(), ir.axis(buffer.size)
    if buffer.size == 1:
        builder.store(buffer, ZERO, ir.const(buffer.dtype, 0))
    else:
        with builder.map([axis]):
            builder.store(buffer, axis.index, ir.const(buffer.dtype, 0))
    return Kernel((buffer,), builder.body)


class _Writer:
    """A thread that is not running passes over everything, but for the regions that hold its checkpoint."""

    def __init__(self, kernel: Kernel, target: GpuTarget) -> None:
        assert target.loop_trips
        self._params = kernel.params
        groups, threads, statements = _unwrap(kernel.body)
        self._grid = grid = Grid(groups.extent, threads.extent, target)
        self._builder = grid.builder
        self._axes = {groups: grid.group.index, threads: grid.thread.index}
        # A thread overshoots its allowance by one run at most, and a third is left for finding its way in and out.
        self._allowance = target.loop_trips // (3 * (_LOCKSTEP if threads.extent > 1 else 2))
        self._outline = Outline(statements, self._axes, self._allowance)
        self._checkpoints = 0
        self.unfinished = Buffer(PRED, 1, "unfinished")
        self.positions, self._own = grid.for_each_thread(S32, 1)

        done = effects(statement for run in self._outline.runs for statement in run.statements)
        touched = dict.fromkeys([*done.writes, *done.reads, *self._outline.cells.values()])
        self._saved: dict[Buffer, Place] = {}  # at each pause
        self._moved: dict[Buffer, Place] = {}  # for good
        room = target.loop_trips // _SAVED_SHARE
        for local in sorted((buffer for buffer in touched if buffer not in kernel.params), key=lambda b: b.size):
            room -= local.size if local.size > 1 else 0
            (self._saved if room >= 0 else self._moved)[local] = grid.for_each_thread(local.dtype, local.size)

    def write(self) -> Kernel:
        builder = self._builder
        with self._grid.each_thread():
            self._doing = Variable(Scalar(builder, builder.load(self.positions, self._own)))
            self._left, self._paused_at = (Variable(self._number(n)) for n in (self._allowance, _STOPPED))
            with builder.when((self._doing.get() > 0).value):
                for local, place in self._saved.items():
                    self._copy(place, (local, ZERO), local.size)
            self._write(self._outline.parts)
            builder.store(self.positions, self._own, self._paused_at.get().value)
            with builder.when((self._paused_at.get() > 0).value):
                builder.store(self.unfinished, ZERO, ir.const(PRED, True))
                for local, place in self._saved.items():
                    self._copy((local, ZERO), place, local.size)
        return Kernel((*self._params, self.unfinished, *self._grid.scratch), builder.body)

    def _copy(self, source: Place, target: Place, size: int) -> None:
        with Serial(self._builder).counting(size) as n:
            self._builder.store(target[0], target[1] + n, self._builder.load(source[0], source[1] + n))

    def _write(self, parts: list[Run | Region]) -> None:
        for part in parts:
            if isinstance(part, Region):
                self._region(part)
            else:
                with self._while_running():
                    self._run(part)
                if part.trips:
                    self._checkpoint(part.trips)

    def _region(self, region: Region) -> None:
        builder, first = self._builder, self._checkpoints + 1
        last = self._checkpoints + _count_checkpoints(region)

        def enters() -> Value:
            doing, flag = self._doing.get(), Scalar(builder, builder.load(region.flag, ZERO))
            return (doing.equal(_RUNNING).select(flag, (doing >= first) & (doing <= last))).value

        with builder.repeat_while(enters) if region.repeats else builder.when(enters()):
            self._write(region.parts)
            if region.repeats:  # a loop that is passed over, or left, costs a trip too
                self._checkpoint(_count_loops(region))

    def _run(self, run: Run) -> None:
        builder, cloner, cells = self._builder, Cloner(self._builder), self._outline.cells
        cloner.variables.update(self._axes)
        cloner.buffers = {local: (scratch, start * -1) for local, (scratch, start) in self._moved.items()}
        for needed in run.inputs:
            value = builder.load(cells[needed], ZERO)
            if isinstance(needed, Var):
                cloner.variables[needed] = builder.bind(value, needed.lo, needed.hi)
            else:
                cloner.values[needed] = value
        cloner.run(run.statements)
        for made in (result for statement in run.statements for result in results(statement) if result in cells):
            if isinstance(made, Var):
                builder.store(cells[made], ZERO, builder.index_value(cloner.index(made.index), cells[made].dtype))
            else:
                builder.store(cells[made], ZERO, cloner.value(made))

    def _checkpoint(self, trips: float) -> None:
        self._checkpoints += 1
        with self._while_running():
            self._left.set(self._left.get() - trips)
            with self._builder.when((self._left.get() < 0).value):
                self._paused_at.set(self._number(self._checkpoints))
                self._doing.set(self._number(_STOPPED))
        doing = self._doing.get()
        self._doing.set(doing.equal(self._checkpoints).select(_RUNNING, doing))

    def _while_running(self) -> AbstractContextManager[None]:
        return self._builder.when(self._doing.get().equal(_RUNNING).value)

    def _number(self, number: int) -> Scalar:
        return Scalar(self._builder, ir.const(S32, number))


def _unwrap(body: list[Statement]) -> tuple[Var, Var, list[Statement]]:
    (groups,) = body
    assert isinstance(groups, ir.Map)
    (threads,) = groups.body
    assert isinstance(threads, ir.Map)
    return groups.axes[0], threads.axes[0], threads.body


def _count_checkpoints(part: Run | Region) -> int:
    return bool(part.trips) if isinstance(part, Run) else part.repeats + sum(map(_count_checkpoints, part.parts))


def _count_loops(part: Run | Region) -> int:
    if isinstance(part, Region):
        return part.repeats + sum(map(_count_loops, part.parts))
    return sum(isinstance(s, ir.For) or (not bodies(s) and most_trips([s]) > 0) for s in walk(part.statements))
