"""Keeps every launch short. A running kernel cannot be interrupted, and a display's watchdog ends a long one."""

from __future__ import annotations

from dataclasses import replace

from fusewright.ir.graph.dtypes import PRED, S32
from fusewright.ir.indexing import ZERO
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import work
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Buffer, Kernel, Value
from fusewright.ir.kernel.scalar import Scalar, Variable
from fusewright.ir.program.steps import Launch, Loop, Step, nested
from fusewright.passes.cost import gpu as cost


def bound_trips(steps: list[Step]) -> None:
    """A kernel that is a user's loop leaves off after some trips, and the host launches it until it has finished.

    Such a kernel keeps all its state in its arguments, so it goes on from where it stopped.
    """
    for n, step in enumerate(steps):
        for inner in nested(step):
            bound_trips(inner)
        if isinstance(step, Launch) and any(isinstance(s, ir.While) and s.may_not_end for s in step.kernel.body):
            unfinished = Buffer(PRED, 1, "unfinished")
            kernel = Kernel((*step.kernel.params, unfinished), _bounded(step.kernel.body, unfinished))
            launch = replace(step, kernel=kernel, args=[*step.args, unfinished], writes=[*step.writes, unfinished])
            steps[n] = Loop(step.computes[-1], [launch], unfinished, [])


def _bounded(body: list[ir.Statement], unfinished: Buffer) -> list[ir.Statement]:
    cloner = Cloner()
    for statement in body:
        if isinstance(statement, ir.While):
            _write_loop(cloner, statement, unfinished)
        else:
            cloner.run([statement])
    return cloner.builder.body


def _write_loop(cloner: Cloner, loop: ir.While, unfinished: Buffer) -> None:
    builder = cloner.builder
    most = cost.trips_in_a_launch(work([*loop.test, *loop.body]))
    left = Variable(Scalar(builder, ir.const(S32, most)))

    def test() -> Value:
        cloner.run(loop.test)
        return (Scalar(builder, cloner.value(loop.condition)) & (left.get() > 0)).value

    with builder.repeat_while(test):
        left.set(left.get() - 1)
        cloner.run(loop.body)
    builder.store(unfinished, ZERO, left.get().equal(0).value)
