"""Makes one `Map` of a loop whose trips need nothing of each other, as those of `lax.map`, for tasks to share.

The trip is written with its counters as indices. Its own loads and stores then prove that no two trips meet.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from fusewright.ir.graph.dtypes import S64
from fusewright.ir.graph.trip_counts import counted_range
from fusewright.ir.indexing import ZERO, Var
from fusewright.ir.indexing.dependence import may_overtake
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size, effects, work
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.counting import CountingBuilder, as_index
from fusewright.ir.kernel.ir import Buffer, Kernel, Statement
from fusewright.ir.kernel.pruning import prune
from fusewright.ir.kernel.scalar import Scalar, Variable
from fusewright.ir.program import steps as program_steps
from fusewright.ir.program.steps import Copy, HostCall, Launch, Loop, Program, Step, Swap, nested, own_buffers
from fusewright.passes.cost import program as cost
from fusewright.passes.schedule.dims import ceil_div
from fusewright.passes.schedule.inlined_steps import (
    StepWriter,
    count_uses,
    used_outside,
    usual_trips,
    with_runs,
    written_by,
)
from fusewright.passes.schedule.scatters import accumulates


def share_trips(program: Program) -> None:
    uses = count_uses(program)
    _share_in(program, uses, program.steps)


def _share_in(program: Program, uses: Counter[Buffer], steps: list[Step]) -> None:
    copies: dict[Buffer, Copy] = {}  # that have put a constant into an integer
    for step in [*steps]:
        if isinstance(step, Loop) and (launch := _as_launch(step, uses, _constants(program, copies))):
            steps[steps.index(step)] = launch
            for counter in written_by(step).intersection(copies):
                steps.remove(copies[counter])
        else:
            for inner in nested(step):
                _share_in(program, uses, inner)
        for buffer in (x for each in program_steps.walk([step]) for x in own_buffers(each)) if copies else ():
            copies.pop(buffer, None)
        if isinstance(step, Copy) and step.source in program.constants and _is_integer(step.source):
            copies[step.target] = step


def _constants(program: Program, copies: dict[Buffer, Copy]) -> dict[Buffer, int]:
    return {target: int(program.constants[copy.source].item()) for target, copy in copies.items()}


def _is_integer(buffer: Buffer) -> bool:
    return buffer.size == 1 and buffer.dtype.is_integer


def _as_launch(loop: Loop, uses: Counter[Buffer], counters: dict[Buffer, int]) -> Launch | None:
    if not (counted := counted_range(loop.instruction)) or len(counted) < 2:
        return None
    outside, written, trip = used_outside(loop, uses), written_by(loop), ir.axis(len(counted))
    starts = {buffer: start for buffer, start in counters.items() if buffer in written}
    args = [buffer for buffer, count in outside.items() if buffer not in starts or count > 1]
    writes = [buffer for buffer in args if buffer in written]
    arrays = [buffer for buffer in writes if buffer not in starts]
    if any(buffer.size < trip.extent for buffer in arrays) or not _pays(loop, trip.extent, args):
        return None
    builder, state = CountingBuilder(), {buffer: Buffer(buffer.dtype, 1) for buffer in starts}
    for buffer, start in starts.items():
        builder.store(buffer, ZERO, ir.const(buffer.dtype, start + trip.extent * counted.step))
    with builder.map([trip]) as trips:
        for buffer, start in starts.items():
            builder.store(state[buffer], ZERO, builder.index_value(trip.index * counted.step + start, buffer.dtype))
        _TripWriter(builder, state).write(loop.body)
        for buffer, start in starts.items():
            if as_index(builder.load(state[buffer], ZERO)) != (trip.index + 1) * counted.step + start:
                return None
    body = prune(builder.body, writes)
    if trips not in body or not _are_apart(body, trip, arrays):
        return None
    if work(body) > cost.UNINTERRUPTED_WORK:
        body = _Interruptible(trips).run(body)
    return Launch(loop.instruction.name, Kernel(tuple(args), body), args, writes, [loop.instruction])


def _pays(loop: Loop, trips: int, args: list[Buffer]) -> bool:
    steps = list(program_steps.walk(loop.body))
    if any(isinstance(step, HostCall) for step in steps):
        return False
    local = {buffer for step in steps for buffer in own_buffers(step)}.difference(args)
    swapped = max((step.first.byte_size for step in steps if isinstance(step, Swap)), default=0)
    code = sum(code_size(step.kernel.body) for step in steps if isinstance(step, Launch))
    fits_a_task = cost.trip_fits_a_task(code, sum(buffer.byte_size for buffer in local), swapped)
    return fits_a_task and cost.shares_trips(trips, list(_work_of(loop.body)))


def _work_of(steps: Iterable[Step]) -> Iterator[tuple[int, int]]:
    """How often each step runs, and its work."""
    for step, runs in with_runs(steps):
        if isinstance(step, Launch | Copy):
            yield runs, work(step.kernel.body) if isinstance(step, Launch) else 2 * step.source.size


def _are_apart(body: list[Statement], trip: Var, arrays: list[Buffer]) -> bool:
    """Loads that have left the `Map` count too, since a builder takes its iterations to be independent."""
    done = effects(body)
    updates = accumulates(body)
    private = done.variables - {trip}
    for array in arrays:
        written = {*done.stores.get(array, ())}
        written.update(at for update in updates for x, at in zip(update.buffers, update.indices) if x is array)
        pairs = ((mine, other) for mine in written for other in written.union(done.loads.get(array, ())))
        if any(may_overtake(a, b, trip, private) or may_overtake(b, a, trip, private) for a, b in pairs):
            return False
    return True


class _TripWriter(StepWriter):
    builder: CountingBuilder

    def step(self, step: Step) -> None:
        """A builder forgets what memory holds when it enters a loop or a branch, so it is told what stays."""
        builder, written = self.builder, written_by(step)
        read = dict.fromkeys(x for each in program_steps.walk([step]) for x in own_buffers(each) if x not in written)
        before = builder.known
        held = {x: builder.load(x, ZERO) for x in map(self.current, read) if _is_integer(x)}
        builder.known = before | {x: value for x, value in held.items() if as_index(value) is not None}
        super().step(step)
        builder.known = before

    def loop(self, loop: Loop, trips: int = 0) -> None:
        super().loop(loop, usual_trips(loop))


class _Interruptible(Cloner):
    """Each task goes through its trips in a `While`, where it asks now and then whether to stop."""

    def __init__(self, trips: ir.Map) -> None:
        super().__init__()
        self._trips = trips

    def map(self, old: ir.Map) -> None:
        if old is not self._trips:
            super().map(old)
            return
        builder, (trip,) = self.builder, old.axes
        each = ceil_div(trip.extent, cost.MOST_STRETCHES)
        with builder.map([stretch := ir.axis(ceil_div(trip.extent, each))]):
            first = Scalar(builder, builder.index_value(stretch.index * each, S64))
            number, end = Variable(first), (first + each).op("minimum", trip.extent)
            with builder.repeat_while(lambda: (number.get() < end).value, may_not_end=True, trips=each):
                self.variables[trip] = builder.bind(number.get().value, 0, trip.hi)
                number.set(number.get() + 1)
                self.run(old.body)
