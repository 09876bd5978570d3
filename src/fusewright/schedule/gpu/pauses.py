"""For a device whose loops end silently once a subgroup has taken so many trips in all, as lavapipe's do.

A kernel that might take more keeps its state in memory and pauses before then. The host launches it again until every
thread has finished. Its threads must not wait for each other, so such a kernel is laid out without teams.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from fusewright.errors import Error
from fusewright.hlo.dtypes import PRED, S32, S64, DType
from fusewright.indexing import ZERO, Var
from fusewright.loops import ir, library
from fusewright.loops.analysis import bodies, effects, results, uses, walk
from fusewright.loops.builder import Builder
from fusewright.loops.cloning import Cloner
from fusewright.loops.ir import Buffer, Kernel, Statement, Value
from fusewright.loops.scalar import Scalar, Variable
from fusewright.program.steps import Launch, Loop, Step, nested
from fusewright.schedule.gpu.target import GpuTarget
from fusewright.schedule.gpu.workgroups import Grid, Place

# An update that compares and swaps goes round again for each rival that gets in first.
_ATTEMPTS = 256
# Threads that stand in different loops take each other's trips as well. No such device runs more together.
_LOCKSTEP = 16

# What a thread is doing. A positive number says that it is on its way back to that checkpoint.
_RUNNING = 0
_STOPPED = -1


def most_trips(statements: Iterable[Statement]) -> float:
    """How many trips one thread may take, in all the loops that an emitter writes for scheduled statements."""
    total = 0.0
    for statement in statements:
        if isinstance(statement, ir.Op):
            total += library.most_trips(statement.opcode)
        elif isinstance(statement, ir.For):
            total += statement.axis.extent * (1 + most_trips(statement.body))
        elif isinstance(statement, ir.Map):
            each = most_trips(statement.body) + sum(most_trips(r.combiner.body) for r in statement.reductions)
            total += each * (statement.axes[0].extent if statement.binding is ir.Binding.LANES else 1)
        elif isinstance(statement, ir.If):
            total += most_trips(statement.body)
        elif isinstance(statement, ir.Accumulate):
            total += _ATTEMPTS * (1 + most_trips(statement.combiner.body))
        elif isinstance(statement, ir.While):
            return math.inf
    return total


def must_pause(statements: list[Statement], target: GpuTarget) -> bool:
    return target.loop_trips is not None and most_trips(statements) >= target.loop_trips


def pause_long_kernels(steps: list[Step], target: GpuTarget, schedule: Callable[[Kernel], list[Kernel]]) -> None:
    made: dict[Kernel, list[Kernel]] = {}

    def relaunch(launch: Launch) -> list[Step]:
        kernel = launch.kernel
        if kernel not in made:
            made[kernel] = []
            if must_pause(kernel.body, target):
                writer = _Writer(launch, target)
                made[kernel] = [
                    *schedule(_zeroing(writer.positions)),
                    *schedule(_zeroing(writer.unfinished)),
                    writer.kernel(),
                ]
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


def _zeroing(buffer: Buffer) -> Kernel:
    builder, axis = Builder(), ir.axis(buffer.size)
    if buffer.size == 1:
        builder.store(buffer, ZERO, ir.const(buffer.dtype, 0))
    else:
        with builder.map([axis]):
            builder.store(buffer, axis.index, ir.const(buffer.dtype, 0))
    return Kernel((buffer,), builder.body)


@dataclass(eq=False)
class _Run:
    """Statements that are short enough to run without a pause."""

    statements: list[Statement] = field(default_factory=list)
    trips: float = 0


@dataclass(eq=False)
class _Region:
    """Parts that run if a flag is set: once, or for as long as it stays so."""

    flag: Buffer
    parts: list[_Run | _Region]
    repeats: bool


class _Outline:
    """Takes long loops and branches apart. Their counters, carries and conditions become locals, its `cells`."""

    def __init__(self, launch: Launch, longest: int) -> None:
        self._launch, self._longest = launch, longest
        self.cells: dict[Value | Var, Buffer] = {}
        self.runs: list[_Run] = []

    def parts(self, statements: Iterable[Statement]) -> list[_Run | _Region]:
        parts: list[_Run | _Region] = []
        for statement in statements:
            if most_trips([statement]) <= self._longest:
                self._add(parts, [statement])
            else:
                setup, region = self._open(statement)
                self._add(parts, setup)
                parts.append(region)
        return parts

    def _add(self, parts: list[_Run | _Region], statements: list[Statement]) -> None:
        trips, last = most_trips(statements), parts[-1] if parts else None
        if not isinstance(last, _Run) or last.trips + trips > self._longest:
            last = _Run()
            parts.append(last)
            self.runs.append(last)
        last.statements += statements
        last.trips += trips

    def _open(self, statement: Statement) -> tuple[list[Statement], _Region]:
        flag = Buffer(PRED, 1)
        enter = ir.Store(flag, ZERO, ir.const(PRED, True))
        match statement:
            case ir.If():
                return [ir.Store(flag, ZERO, statement.condition)], _Region(flag, self.parts(statement.body), False)
            case ir.While(test, condition, body):
                trip = [*test, ir.Store(flag, ZERO, condition), ir.If(condition, body)]
                return [enter], _Region(flag, self.parts(trip), True)
            case ir.For(axis, limit, _, body, carries):
                counter = self.cells[axis] = Buffer(_holder(axis), 1)
                for carry in carries:
                    self.cells[carry.current] = self.cells[carry.result] = Buffer(carry.init.dtype, 1)
                latch, following = Builder(), axis.index + 1
                for carry in carries:
                    latch.store(self.cells[carry.current], ZERO, carry.next)
                latch.store(counter, ZERO, latch.index_value(following, counter.dtype))
                again = latch.within(following, axis.extent)
                if limit:
                    again = latch.op("and", PRED, again, latch.within(limit - following - 1, limit.hi))
                latch.store(flag, ZERO, again)
                parts = self.parts(body)
                self._add(parts, latch.body)
                inits = [ir.Store(self.cells[carry.current], ZERO, carry.init) for carry in carries]
                return [enter, ir.Store(counter, ZERO, ir.const(counter.dtype, 0)), *inits], _Region(flag, parts, True)
        cause = f"'{self._launch.name}' has a combiner that may take more trips than the device's loops allow"
        raise Error(cause, self._launch.computes[-1].place)


def _holder(thing: Value | Var) -> DType:
    if isinstance(thing, Value):
        return thing.dtype
    return S32 if thing.hi < (1 << 31) - 1 else S64


def _inputs(statements: list[Statement]) -> list[Value | Var]:
    inside = walk(statements)
    defined: set[Value | Var] = {result for statement in inside for result in results(statement)}
    defined.update(effects(statements).variables)
    defined.update(carry.current for loop in inside if isinstance(loop, ir.For) for carry in loop.carries)
    wanted = (used for statement in inside for used in _uses_in_order(statement))
    return [used for used in dict.fromkeys(wanted) if used not in defined and not isinstance(used, ir.Const)]


def _uses_in_order(statement: Statement) -> list[Value | Var]:
    used: list[Value | Var] = [each for each in uses(statement) if isinstance(each, Value)]
    indices = statement.indices if isinstance(statement, ir.Accumulate) else [getattr(statement, "index", None)]
    for index in filter(None, [*indices, getattr(statement, "limit", None)]):
        used += [
            atom
            for part in (index, *(d.inner for d in index.divisions()))
            for atom in part.terms
            if isinstance(atom, Var)
        ]
    return used


class _Writer:
    """A thread that is not running passes over everything, but for the regions that hold its checkpoint."""

    def __init__(self, launch: Launch, target: GpuTarget) -> None:
        assert target.loop_trips
        self._params = launch.kernel.params
        groups, threads, statements = _unwrap(launch.kernel.body)
        self._grid = grid = Grid(groups.extent, threads.extent, target)
        self._builder = grid.builder
        self._axes = {groups: grid.group.index, threads: grid.thread.index}
        self._places: dict[Buffer, Place] = {}
        self._checkpoints = 0
        self.unfinished = Buffer(PRED, 1, "unfinished")
        self.positions, self._own = grid.for_each_thread(S32, 1)

        # A thread overshoots its allowance by one run at most, and a third is left for finding its way in and out.
        allowance = target.loop_trips // (3 * min(threads.extent, _LOCKSTEP))
        outline = _Outline(launch, allowance)
        parts = outline.parts(statements)
        self._inputs = {run: [x for x in _inputs(run.statements) if x not in self._axes] for run in outline.runs}
        self._cells = outline.cells
        self._passed = {x for inputs in self._inputs.values() for x in inputs if x not in self._cells}
        with grid.each_thread():
            self._doing = Variable(Scalar(self._builder, self._builder.load(self.positions, self._own)))
            self._left = Variable(self._number(allowance))
            self._builder.store(self.positions, self._own, self._number(_STOPPED).value)
            self._write(parts)

    def kernel(self) -> Kernel:
        return Kernel((*self._params, self.unfinished, *self._grid.scratch), self._builder.body)

    def _write(self, parts: list[_Run | _Region]) -> None:
        for part in parts:
            if isinstance(part, _Region):
                self._region(part)
            else:
                with self._while_running():
                    self._run(part)
                if part.trips:
                    self._checkpoint(part.trips)

    def _region(self, region: _Region) -> None:
        builder, first = self._builder, self._checkpoints + 1
        last = self._checkpoints + _count_checkpoints(region)

        def enters() -> Value:
            doing, flag = self._doing.get(), Scalar(builder, builder.load(*self._place(region.flag)))
            return ((doing.equal(_RUNNING) & flag) | ((doing >= first) & (doing <= last))).value

        with builder.repeat_while(enters) if region.repeats else builder.when(enters()):
            self._write(region.parts)
            if region.repeats:  # a loop that is passed over, or left, costs a trip too
                self._checkpoint(_count_loops(region))

    def _run(self, run: _Run) -> None:
        builder, cloner, done = self._builder, Cloner(self._builder), effects(run.statements)
        cloner.variables.update(self._axes)
        for local in [*done.reads, *done.writes]:
            if local not in self._params:
                scratch, start = self._place(local)
                cloner.buffers[local] = scratch, start * -1
        for needed in self._inputs[run]:
            value = builder.load(*self._cell(needed))
            if isinstance(needed, Var):
                cloner.variables[needed] = builder.bind(value, needed.lo, needed.hi)
            else:
                cloner.values[needed] = value
        cloner.run(run.statements)
        for made in (result for statement in run.statements for result in results(statement)):
            if made in self._passed:
                value = (
                    builder.index_value(cloner.index(made.index), _holder(made))
                    if isinstance(made, Var)
                    else cloner.value(made)
                )
                builder.store(*self._cell(made), value)

    def _checkpoint(self, trips: float) -> None:
        builder = self._builder
        self._checkpoints += 1
        with self._while_running():
            self._left.set(self._left.get() - trips)
            with builder.when((self._left.get() < 0).value):
                builder.store(self.positions, self._own, self._number(self._checkpoints).value)
                builder.store(self.unfinished, ZERO, ir.const(PRED, True))
                self._doing.set(self._number(_STOPPED))
        doing = self._doing.get()
        self._doing.set(doing.equal(self._checkpoints).select(_RUNNING, doing))

    @contextmanager
    def _while_running(self) -> Iterator[None]:
        with self._builder.when(self._doing.get().equal(_RUNNING).value):
            yield

    def _cell(self, thing: Value | Var) -> Place:
        return self._place(self._cells.setdefault(thing, Buffer(_holder(thing), 1)))

    def _place(self, local: Buffer) -> Place:
        if local not in self._places:
            self._places[local] = self._grid.for_each_thread(local.dtype, local.size)
        return self._places[local]

    def _number(self, number: int) -> Scalar:
        return Scalar(self._builder, ir.const(S32, number))


def _unwrap(body: list[Statement]) -> tuple[Var, Var, list[Statement]]:
    (groups,) = body
    assert isinstance(groups, ir.Map)
    (threads,) = groups.body
    assert isinstance(threads, ir.Map)
    return groups.axes[0], threads.axes[0], threads.body


def _count_checkpoints(part: _Run | _Region) -> int:
    return bool(part.trips) if isinstance(part, _Run) else part.repeats + sum(map(_count_checkpoints, part.parts))


def _count_loops(part: _Run | _Region) -> int:
    if isinstance(part, _Region):
        return part.repeats + sum(map(_count_loops, part.parts))
    return sum(isinstance(s, ir.For) or (not bodies(s) and most_trips([s]) > 0) for s in walk(part.statements))
