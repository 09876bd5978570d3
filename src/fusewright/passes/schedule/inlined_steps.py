"""Writes a loop's steps as the statements of one kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from fusewright.ir.graph.dtypes import PRED
from fusewright.ir.graph.trip_counts import trip_count
from fusewright.ir.indexing import ZERO
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Buffer, Value
from fusewright.ir.program.steps import Branch, Copy, Launch, Loop, Program, Step, Swap, nested, own_buffers, walk
from fusewright.passes.cost.devices import ASSUMED_TRIPS
from fusewright.passes.memory.copies import write_copy


def count_uses(program: Program) -> Counter[Buffer]:
    uses = Counter(buffer for step in walk(program.steps) for buffer in own_buffers(step))
    uses.update([*program.parameters, *program.results, *program.constants])
    return uses


def usual_trips(loop: Loop) -> int:
    return trip_count(loop.instruction) or ASSUMED_TRIPS


def with_runs(steps: Iterable[Step], runs: int = 1) -> Iterator[tuple[Step, int]]:
    """Each step at any depth, and about how often it runs."""
    for step in steps:
        yield step, runs
        for inner in nested(step):
            yield from with_runs(inner, runs * usual_trips(step) if isinstance(step, Loop) else runs)


def used_outside(loop: Loop, uses: Counter[Buffer]) -> Counter[Buffer]:
    """Those of a loop's buffers that will be the kernel's arguments. The others become its locals."""
    inside = Counter(buffer for step in walk([loop]) for buffer in own_buffers(step))
    return Counter({buffer: uses[buffer] - count for buffer, count in inside.items() if count < uses[buffer]})


def written_by(step: Step) -> set[Buffer]:
    written: set[Buffer] = set()
    for each in walk([step]):
        if isinstance(each, Launch | Copy):
            written.update(each.writes if isinstance(each, Launch) else [each.target])
        elif not isinstance(each, Loop | Branch):
            written.update(own_buffers(each))
    return written


class StepWriter:
    """`state` has the locals that stand for some of the buffers."""

    def __init__(self, builder: Builder, state: dict[Buffer, Buffer]) -> None:
        self.builder = builder
        self._state = state

    def current(self, buffer: Buffer) -> Buffer:
        return self._state.get(buffer, buffer)

    def write(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.step(step)

    def step(self, step: Step) -> None:
        match step:
            case Launch():
                cloner = Cloner(self.builder)
                cloner.buffers = {p: (self.current(arg), ZERO) for p, arg in zip(step.kernel.params, step.args)}
                cloner.run(step.kernel.body)
            case Copy():
                write_copy(self.builder, self.current(step.source), self.current(step.target))
            case Swap():
                self._exchange(self.current(step.first), self.current(step.second))
            case Loop():
                self.loop(step)
            case Branch():
                self._branch(step)

    def loop(self, loop: Loop, trips: int = ir.ASSUMED_TRIPS) -> None:
        def test() -> Value:
            self.write(loop.test)
            return self.builder.load(self.current(loop.condition), ZERO)

        with self.builder.repeat_while(test, self.may_not_end(loop), trips):
            self.write(loop.body)

    def may_not_end(self, loop: Loop) -> bool:
        """Soon enough that nobody need be able to interrupt it."""
        return True

    def _exchange(self, first: Buffer, second: Buffer) -> None:
        with self.builder.map([axis := ir.axis(first.size)]):
            values = [self.builder.load(buffer, axis.index) for buffer in (first, second)]
            for buffer, value in zip((second, first), values):
                self.builder.store(buffer, axis.index, value)

    def _branch(self, branch: Branch) -> None:
        builder = self.builder
        selector = builder.load(self.current(branch.selector), ZERO)
        untaken: Value = ir.const(PRED, True)
        for number, case in enumerate(branch.cases[:-1]):
            is_number = selector.dtype is not PRED
            taken = builder.op("equal", PRED, selector, ir.const(selector.dtype, number)) if is_number else selector
            untaken = builder.op("and", PRED, untaken, builder.op("not", PRED, taken))
            with builder.when(taken):
                self.write(case)
        with builder.when(untaken):
            self.write(branch.cases[-1])
