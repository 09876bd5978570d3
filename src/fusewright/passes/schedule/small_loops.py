"""Makes one kernel of a loop that has little to do in each trip, so that its state can stay in registers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from fusewright.ir.graph.dtypes import PRED
from fusewright.ir.indexing import ZERO
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size, work
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Buffer, Kernel, Value
from fusewright.ir.program.steps import Branch, Copy, Launch, Loop, Program, Step, nested, own_buffers, walk
from fusewright.passes.cost import program as cost
from fusewright.passes.memory.copies import write_copy


def fuse_small_loops(program: Program, may_nest: bool = True) -> None:
    uses = Counter(buffer for step in walk(program.steps) for buffer in own_buffers(step))
    uses.update([*program.parameters, *program.results, *program.constants])

    def visit(steps: list[Step]) -> None:
        for n, step in enumerate(steps):
            if isinstance(step, Loop) and (may_nest or _is_innermost(step)) and _is_small(step):
                steps[n] = _as_launch(step, uses)
            else:
                for inner in nested(step):
                    visit(inner)

    visit(program.steps)


def _is_innermost(loop: Loop) -> bool:
    return not any(isinstance(step, Loop) for step in walk([*loop.test, *loop.body]))


def _is_small(loop: Loop) -> bool:
    code = 0
    for step in walk([loop]):
        if isinstance(step, Launch):
            code += code_size(step.kernel.body)
            if work(step.kernel.body) > cost.SMALL_LOOP_WORK or code > cost.SMALL_LOOP_CODE:
                return False
        elif not isinstance(step, Loop | Branch) and not (
            isinstance(step, Copy) and step.source.size <= cost.SMALL_LOOP_WORK
        ):
            return False
    return True


def _as_launch(loop: Loop, uses: Counter[Buffer]) -> Launch:
    steps = list(walk([loop]))
    inside = Counter(buffer for step in steps for buffer in own_buffers(step))
    written = {step.target for step in steps if isinstance(step, Copy)}
    written.update(buffer for step in steps if isinstance(step, Launch) for buffer in step.writes)
    args = [buffer for buffer, count in inside.items() if count < uses[buffer]]
    writes = [buffer for buffer in args if buffer in written]
    state = {old: Buffer(old.dtype, old.size, old.name) for old in writes if old.byte_size <= cost.STATE_BYTES}
    writer = _Writer(state)
    for outer, local in state.items():
        write_copy(writer.builder, outer, local)
    writer.write([loop])
    for outer, local in state.items():
        write_copy(writer.builder, local, outer)
    return Launch(loop.instruction.name, Kernel(tuple(args), writer.builder.body), args, writes, [loop.instruction])


class _Writer:
    def __init__(self, state: dict[Buffer, Buffer]) -> None:
        self.builder = Builder()
        self._state = state

    def _current(self, buffer: Buffer) -> Buffer:
        return self._state.get(buffer, buffer)

    def write(self, steps: Iterable[Step]) -> None:
        for step in steps:
            match step:
                case Launch():
                    cloner = Cloner(self.builder)
                    cloner.buffers = {p: (self._current(arg), ZERO) for p, arg in zip(step.kernel.params, step.args)}
                    cloner.run(step.kernel.body)
                case Copy():
                    write_copy(self.builder, self._current(step.source), self._current(step.target))
                case Loop():
                    self._loop(step)
                case Branch():
                    self._branch(step)

    def _loop(self, loop: Loop) -> None:
        def test() -> Value:
            self.write(loop.test)
            return self.builder.load(self._current(loop.condition), ZERO)

        with self.builder.repeat_while(test, may_not_end=True):
            self.write(loop.body)

    def _branch(self, branch: Branch) -> None:
        builder = self.builder
        selector = builder.load(self._current(branch.selector), ZERO)
        untaken: Value = ir.const(PRED, True)
        for number, case in enumerate(branch.cases[:-1]):
            is_number = selector.dtype is not PRED
            taken = builder.op("equal", PRED, selector, ir.const(selector.dtype, number)) if is_number else selector
            untaken = builder.op("and", PRED, untaken, builder.op("not", PRED, taken))
            with builder.when(taken):
                self.write(case)
        with builder.when(untaken):
            self.write(branch.cases[-1])
