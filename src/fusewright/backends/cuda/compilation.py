"""The passes that take a module to PTX and a script of steps, in their order."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from fusewright.backends.cuda.dots import DotsToCalls
from fusewright.backends.cuda.kernels import KernelModule
from fusewright.hlo.dtypes import PRED
from fusewright.hlo.graph import Instruction, Module
from fusewright.loops.ir import Buffer
from fusewright.lower.regions import lower
from fusewright.memory.arena import one_after_another, pack_constants, plan_arena
from fusewright.memory.assignment import assign
from fusewright.options import Options
from fusewright.program.steps import Branch, Copy, HostCall, Launch, Loop, Step, Swap
from fusewright.rewrites import normalize
from fusewright.runtime.binary import Binary
from fusewright.runtime.donation import donated_leaves
from fusewright.schedule.gpu import GPU_RULES, GpuTarget, schedule_for_gpu

_ANY_NVIDIA_GPU = GpuTarget(subgroup_threads=32, group_threads=1024, resident_threads=1 << 18, shared_bytes=48 << 10)


class Compilation:
    def __init__(self, module: Module, options: Options, arch: str) -> None:
        self._module = module
        self._arch = arch
        donated = donated_leaves(module.entry, options.donate)
        dots = DotsToCalls(normalize(module, GPU_RULES), options.tf32)
        self._gemms = dots.gemms
        self.normalized = dots.module
        self.dataflow = lower(self.normalized, options.contract)
        self.program = assign(self.dataflow, donated)
        schedule_for_gpu(self.program, replace(_ANY_NVIDIA_GPU, max_unroll=options.max_unroll))
        self._kernels = KernelModule(self.program, options)
        self._arena = plan_arena(self.program)
        self.arena_bytes = self._arena.size

    def emit(self, stage: str) -> str:
        return self._kernels.translate(self._arch, stage)

    def binary(self) -> Binary:
        """Its code is JSON. Steps name buffers by number: parameters, results, constants and then temporaries."""
        program = self.program
        constants = one_after_another(program.constants)
        buffers = [*program.parameters, *program.results, *constants.offsets, *self._arena.offsets]
        numbers = {buffer: n for n, buffer in enumerate(buffers)}
        host_calls: list[Instruction] = []
        script = {
            "ptx": self.emit("ptx"),
            "constants": list(constants.offsets.values()),
            "temporaries": list(self._arena.offsets.values()),
            "steps": [self._encode(step, numbers, host_calls) for step in program.steps],
        }
        packed = pack_constants(program, constants)
        code = json.dumps(script).encode()
        return Binary(self._module, code, "", packed, self.arena_bytes, host_calls, program.reused_parameters())

    def _encode(self, step: Step, numbers: dict[Buffer, int], host_calls: list[Instruction]) -> list[Any]:
        def each(buffers: list[Buffer]) -> list[int]:
            return [numbers[buffer] for buffer in buffers]

        def inner(steps: list[Step]) -> list[Any]:
            return [self._encode(step, numbers, host_calls) for step in steps]

        match step:
            case Launch():
                return ["launch", *self._kernels.entries[step.kernel], each(step.args)]
            case Copy():
                return ["copy", numbers[step.source], numbers[step.target], step.source.byte_size]
            case Swap():
                return ["swap", numbers[step.first], numbers[step.second]]
            case HostCall() if step.instruction in self._gemms:
                return ["gemm", self._gemms[step.instruction], each([*step.inputs, *step.outputs])]
            case HostCall():
                host_calls.append(step.instruction)
                return ["host", len(host_calls) - 1, each(step.inputs), each(step.outputs)]
            case Loop():
                return ["loop", inner(step.test), numbers[step.condition], inner(step.body)]
            case Branch():
                return ["branch", numbers[step.selector], step.selector.dtype is PRED, list(map(inner, step.cases))]
