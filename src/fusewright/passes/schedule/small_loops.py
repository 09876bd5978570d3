"""Makes one kernel of a loop that has little to do in each trip, so that its state can stay in registers."""

from __future__ import annotations

from collections import Counter

from fusewright.ir.kernel.analysis import code_size, work
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.ir import Buffer, Kernel
from fusewright.ir.program.steps import Branch, Copy, Launch, Loop, Program, Step, nested, walk
from fusewright.passes.cost import program as cost
from fusewright.passes.memory.copies import write_copy
from fusewright.passes.schedule.inlined_steps import StepWriter, count_uses, used_outside, written_by


def fuse_small_loops(program: Program, may_nest: bool = True) -> None:
    uses = count_uses(program)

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
    args, written = list(used_outside(loop, uses)), written_by(loop)
    writes = [buffer for buffer in args if buffer in written]
    state = {old: Buffer(old.dtype, old.size, old.name) for old in writes if old.byte_size <= cost.STATE_BYTES}
    writer = StepWriter(Builder(), state)
    for outer, local in state.items():
        write_copy(writer.builder, outer, local)
    writer.write([loop])
    for outer, local in state.items():
        write_copy(writer.builder, local, outer)
    return Launch(loop.instruction.name, Kernel(tuple(args), writer.builder.body), args, writes, [loop.instruction])
