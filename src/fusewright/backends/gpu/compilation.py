"""A module as kernels for a GPU, and the script of steps that runs those."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import Any

from fusewright.backends.gpu import script
from fusewright.errors import Error
from fusewright.ir.graph.dtypes import BF16, F32
from fusewright.ir.graph.modules import Module
from fusewright.ir.kernel.analysis import effects
from fusewright.ir.kernel.ir import Buffer, Kernel
from fusewright.ir.program.calls import Call, DeviceLibrary
from fusewright.ir.program.steps import Branch, Copy, HostCall, Launch, Loop, Step, Swap, working_steps
from fusewright.ir.targets import GpuTarget
from fusewright.options import Options
from fusewright.passes.driver import Watch, blamed_on, run_passes
from fusewright.passes.memory.arena import one_after_another, pack_constants, plan_arena
from fusewright.passes.pipeline import Compilation
from fusewright.runtime.binary import Binary


class GpuCompilation(Compilation):
    """A back end adds its emitter."""

    def __init__(self, module: Module, options: Options, target: GpuTarget, watch: Watch | None) -> None:
        self._arena_limit = target.arena_bytes
        # Tensor cores never flush, and of the floats only f16 has no subnormals of f32's.
        types = tuple(dtype for dtype in target.matrix_types if not (options.ftz and dtype in (BF16, F32)))
        super().__init__(module, options, replace(target, max_unroll=options.max_unroll, matrix_types=types))
        run_passes(self, watch)

    def write_code(self) -> None:
        self._arena = plan_arena(self.program, self._arena_limit)
        self.arena_bytes = self._arena.size

    def library_call(self, call: Call) -> script.LibraryCall:
        """For a call that `call_libraries` made."""
        raise Error(f"the {self.options.target} target has no library for '{call.name}'", call.place)

    @abstractmethod
    def entry(self, kernel: Kernel) -> script.Launch: ...

    @abstractmethod
    def code(self) -> Any:
        """What `Gpu.load` takes."""

    @blamed_on("write-code")
    def binary(self) -> Binary:
        program = self.program
        constants = one_after_another(program.constants)
        buffers = [*program.parameters, *program.results, *constants.offsets, *self._arena.offsets]
        writer = _ScriptWriter(self, {buffer: n for n, buffer in enumerate(buffers)})
        code = script.Script(
            self.code(),
            list(constants.offsets.values()),
            [(offset, buffer.byte_size) for buffer, offset in self._arena.offsets.items()],
            self._arena.cuts,
            writer.sequence(program.steps),
        )
        packed = pack_constants(program, constants)
        return Binary(
            self.module,
            code,
            "",
            packed,
            self.arena_bytes,
            writer.host_calls,
            program.reused_parameters(),
            self.step_names(),
        )


class _ScriptWriter:
    def __init__(self, compilation: GpuCompilation, numbers: dict[Buffer, int]) -> None:
        self._compilation = compilation
        self._numbers = numbers
        self._positions: dict[Step, int] = {step: n for n, step in enumerate(working_steps(compilation.program))}
        self._written: dict[Kernel, set[Buffer]] = {}
        self.host_calls: list[Call] = []

    def sequence(self, steps: list[Step]) -> list[script.Step]:
        return [made for step in steps if (made := self._step(step))]

    def _step(self, step: Step) -> script.Step | None:
        def each(*buffers: Buffer) -> tuple[int, ...]:
            return tuple(self._numbers[buffer] for buffer in buffers)

        position = self._positions.get(step, 0)
        match step:
            case Launch():
                launch = self._compilation.entry(step.kernel)
                return script.Command(launch, each(*step.args), each(*self._writes(step)), position)
            case Copy():
                copy = script.Copy(step.source.byte_size)
                both = each(step.target, step.source)
                return script.Command(copy, both, both[:1], position) if copy.byte_count else None
            case Swap():
                return script.Swap(*each(step.first, step.second))
            case HostCall(call=Call(callee=DeviceLibrary())):
                call = self._compilation.library_call(step.call)
                return script.Command(call, each(*step.inputs, *step.outputs), each(*step.outputs), position)
            case HostCall():
                self.host_calls.append(step.call)
                return script.HostCall(len(self.host_calls) - 1, each(*step.inputs), each(*step.outputs), position)
            case Loop():
                test, body = self.sequence(step.test), self.sequence(step.body)
                if (trips := self._compilation.trip_counts.get(step)) is not None:
                    return script.CountedLoop(trips, body)
                return script.Loop(test, self._decision(step.condition), body)
            case Branch():
                return script.Branch(self._decision(step.selector), [self.sequence(case) for case in step.cases])

    def _decision(self, buffer: Buffer) -> script.Decision:
        return script.Decision(self._numbers[buffer], buffer.byte_size)

    def _writes(self, launch: Launch) -> list[Buffer]:
        """From the kernel itself, since `launch.writes` lacks the scratch that a schedule adds."""
        kernel = launch.kernel
        if kernel not in self._written:
            self._written[kernel] = set(effects(kernel.body).writes)
        return [arg for param, arg in zip(kernel.params, launch.args) if param in self._written[kernel]]
