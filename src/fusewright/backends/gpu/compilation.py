"""A module as kernels for a GPU, and the script of steps that runs those."""

from __future__ import annotations

import itertools
import json
from abc import abstractmethod
from dataclasses import replace
from typing import Any

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.kernel.analysis import effects
from fusewright.ir.kernel.ir import Buffer, Kernel
from fusewright.ir.program.steps import Branch, Copy, HostCall, Launch, Loop, Step, Swap, walk
from fusewright.ir.targets import GpuTarget
from fusewright.options import Options
from fusewright.passes.driver import Watch, run_passes
from fusewright.passes.memory.arena import one_after_another, pack_constants, plan_arena
from fusewright.passes.pipeline import Compilation
from fusewright.runtime.binary import Binary


class GpuCompilation(Compilation):
    """A back end adds its emitter. What it says of its code, kernels and calls must be JSON, which its `Gpu` gets."""

    def __init__(self, module: Module, options: Options, target: GpuTarget, watch: Watch | None) -> None:
        super().__init__(module, options, replace(target, max_unroll=options.max_unroll))
        run_passes(self, watch)

    def write_code(self) -> None:
        self._arena = plan_arena(self.program)
        self.arena_bytes = self._arena.size

    def library_call(self, instruction: Instruction) -> Any:
        """The details of a call that `call_libraries` made, and None for any other."""
        return None

    @abstractmethod
    def entry(self, kernel: Kernel) -> Any:
        """The details of a launch."""

    @abstractmethod
    def code(self) -> Any:
        """What `Gpu.load` takes."""

    def binary(self) -> Binary:
        """Its code is JSON. Steps name buffers by number: parameters, results, constants and then temporaries."""
        program = self.program
        constants = one_after_another(program.constants)
        buffers = [*program.parameters, *program.results, *constants.offsets, *self._arena.offsets]
        encoder = _Encoder(self, {buffer: n for n, buffer in enumerate(buffers)})
        script = {
            "code": self.code(),
            "constants": list(constants.offsets.values()),
            "temporaries": [(offset, buffer.byte_size) for buffer, offset in self._arena.offsets.items()],
            "steps": encoder.sequence(program.steps),
            "step_count": sum(1 for _ in walk(program.steps)),
        }
        code, packed = json.dumps(script).encode(), pack_constants(program, constants)
        return Binary(self.module, code, "", packed, self.arena_bytes, encoder.host_calls, program.reused_parameters())


class _Encoder:
    def __init__(self, compilation: GpuCompilation, numbers: dict[Buffer, int]) -> None:
        self._compilation = compilation
        self._numbers = numbers
        self._places = itertools.count()
        self._written: dict[Kernel, set[Buffer]] = {}
        self.host_calls: list[Instruction] = []

    def sequence(self, steps: list[Step]) -> list[Any]:
        return [self._step(step, next(self._places)) for step in steps]

    def _step(self, step: Step, place: int) -> list[Any]:
        def each(*buffers: Buffer) -> list[int]:
            return [self._numbers[buffer] for buffer in buffers]

        match step:
            case Launch():
                entry = self._compilation.entry(step.kernel)
                return ["launch", entry, each(*step.args), each(*self._writes(step)), place]
            case Copy():
                return ["copy", step.source.byte_size, each(step.target, step.source), each(step.target), place]
            case Swap():
                return ["swap", *each(step.first, step.second)]
            case HostCall() if (call := self._compilation.library_call(step.instruction)) is not None:
                return ["library", call, each(*step.inputs, *step.outputs), each(*step.outputs), place]
            case HostCall():
                self.host_calls.append(step.instruction)
                return ["host", len(self.host_calls) - 1, each(*step.inputs), each(*step.outputs), place]
            case Loop() if (trips := self._compilation.trip_counts.get(step)) is not None:
                self.sequence(step.test)  # it never runs, but its steps have their places
                return ["repeat", trips, self.sequence(step.body)]
            case Loop():
                return ["loop", self.sequence(step.test), *each(step.condition), self.sequence(step.body)]
            case Branch():
                return ["branch", *each(step.selector), step.selector.byte_size, list(map(self.sequence, step.cases))]

    def _writes(self, launch: Launch) -> list[Buffer]:
        """From the kernel itself, since `launch.writes` lacks the scratch that a schedule adds."""
        kernel = launch.kernel
        if kernel not in self._written:
            self._written[kernel] = set(effects(kernel.body).writes)
        return [arg for param, arg in zip(kernel.params, launch.args) if param in self._written[kernel]]
