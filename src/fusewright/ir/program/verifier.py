"""Checks that a program's steps are well formed, and each of its kernels."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from fusewright.errors import Malformed
from fusewright.ir.graph.dtypes import PRED, S32
from fusewright.ir.kernel.analysis import Effects, effects
from fusewright.ir.kernel.ir import Buffer, Kernel
from fusewright.ir.kernel.verifier import verify_kernel
from fusewright.ir.program.steps import Branch, Copy, HostCall, Launch, Loop, Program, Step, Swap


def verify_program(program: Program, donated: Collection[int] = ()) -> None:
    kept = [buffer for n, buffer in enumerate(program.parameters) if n not in donated]
    verifier = _Verifier({*kept, *program.constants}, {*program.parameters, *program.constants})
    if len(set(program.results)) < len(program.results) or not verifier.fixed.isdisjoint(program.results):
        raise Malformed("a result has no memory of its own")
    verifier.steps(program.steps)
    verifier.read(program.results, "the caller")


class _Verifier:
    """A step may write only part of a buffer, so this finds what nothing before could have written, and no more."""

    def __init__(self, fixed: set[Buffer], written: set[Buffer]) -> None:
        self.fixed = fixed
        self._written = written
        self._effects: dict[Kernel, Effects] = {}

    def read(self, buffers: Iterable[Buffer], reader: str) -> None:
        for buffer in buffers:
            if buffer.size and buffer not in self._written:
                raise Malformed(f"{reader} reads {buffer} before anything has written it")

    def _write(self, buffers: Iterable[Buffer], writer: str) -> None:
        for buffer in buffers:
            if buffer in self.fixed:
                raise Malformed(f"{writer} writes {buffer}, which is a constant or the caller's")
            self._written.add(buffer)

    def steps(self, steps: Iterable[Step]) -> None:
        for step in steps:
            match step:
                case Launch():
                    self._launch(step, f"the kernel '{step.name}'")
                case Copy():
                    _check_alike([step.source], [step.target], "a copy")
                    self.read([step.source], "a copy")
                    self._write([step.target], "a copy")
                case Swap():
                    _check_alike([step.first], [step.second], "a swap")
                    self._write([step.first, step.second], "a swap")
                case HostCall():
                    self.read(step.inputs, f"the call '{step.instruction.name}'")
                    self._write(step.outputs, f"the call '{step.instruction.name}'")
                case Loop():
                    self._write(step.filled, "a loop")
                    self.steps(step.test)
                    self._decision(step.condition, (PRED,), step.instruction.name)
                    self.steps(step.body)
                case Branch():
                    self._decision(step.selector, (PRED, S32), step.instruction.name)
                    for case in step.cases:
                        self.steps(case)

    def _decision(self, buffer: Buffer, dtypes: Collection[object], name: str) -> None:
        if buffer.size != 1 or buffer.dtype not in dtypes:
            raise Malformed(f"'{name}' cannot decide by {buffer}")
        self.read([buffer], f"'{name}'")

    def _launch(self, launch: Launch, name: str) -> None:
        kernel = launch.kernel
        if kernel not in self._effects:
            try:
                verify_kernel(kernel)
            except Malformed as fault:
                raise Malformed(f"in {name}, {fault}") from None
            self._effects[kernel] = effects(kernel.body)
        _check_alike(kernel.params, launch.args, name)
        if len(set(launch.args)) < len(launch.args):
            raise Malformed(f"{name} is given one buffer twice")
        writes = set(self._effects[kernel].writes)
        self._write([arg for param, arg in zip(kernel.params, launch.args) if param in writes], name)
        self.read([arg for param, arg in zip(kernel.params, launch.args) if param in self._effects[kernel].loads], name)


def _check_alike(first: Collection[Buffer], second: Collection[Buffer], step: str) -> None:
    if [(x.dtype, x.size) for x in first] != [(x.dtype, x.size) for x in second]:
        raise Malformed(f"{step} takes {list(second)} for {list(first)}")
