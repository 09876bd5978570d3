"""A module as LLVM IR and machine code."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fusewright.backends.cpu.entry import ENTRY, attribute_group, write_module
from fusewright.backends.cpu.float_mode import FLUSH_BITS
from fusewright.backends.cpu.kernels import KernelFunctions
from fusewright.backends.cpu.loading import load
from fusewright.backends.cpu.machine_code import can_be_quick, translate
from fusewright.backends.cpu.processors import Processor
from fusewright.backends.cpu.units import Units
from fusewright.backends.llvm.symbols import DIGEST
from fusewright.ir.definitions import each_device
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.trip_counts import has_fixed_trips
from fusewright.ir.kernel.analysis import work
from fusewright.ir.kernel.ir import Kernel
from fusewright.ir.program import calls
from fusewright.ir.program.steps import HostCall, walk
from fusewright.options import Options
from fusewright.passes import pipeline
from fusewright.passes.cost.code import QUICK_INSTRUCTIONS, instructions_run, is_brief
from fusewright.passes.driver import Watch, blamed_on, run_passes
from fusewright.passes.memory.arena import pack_constants
from fusewright.runtime.binary import MAY_PROMISE, Binary
from fusewright.runtime.cache import Cache
from fusewright.runtime.custom_calls import Host
from fusewright.runtime.feeds import Feeds


class Compilation(pipeline.Compilation):
    """If it is `to_run`, LLVM starts on each kernel as soon as that is scheduled."""

    def __init__(
        self, module: Module, options: Options, processor: Processor, watch: Watch | None = None, to_run: bool = False
    ) -> None:
        super().__init__(module, options, processor.target)
        self.processor, self._to_run = processor, to_run
        run_passes(self, watch)

    def begin(self) -> None:
        self._kernels = KernelFunctions(self.processor.target, self.options.ftz)
        self._cache = Cache() if self.options.cache and self._to_run else None
        self._units = Units(self.processor, attribute_group(self._kernels.attributes), self._cache)
        self._spare_instructions: float = QUICK_INSTRUCTIONS
        self._work: float = 0

    def runner(self) -> Callable[[Module], Sequence[np.ndarray]] | None:
        return None if self.processor.obstacle else self._results_of

    def _results_of(self, module: Module) -> Sequence[np.ndarray]:
        options = replace(self.options, donate=(), without=(*self.options.without, "precompute"))
        earlier = MAY_PROMISE.set(False)
        try:
            binary = Compilation(module, options, self.processor, to_run=True).binary()
        finally:
            MAY_PROMISE.reset(earlier)
        host = Host(Feeds(), options.threads, Cache() if options.cache else None)
        results: Sequence[np.ndarray] = load(binary, host, FLUSH_BITS[self.processor.isa] * options.ftz)()
        return results

    def scheduled(self, kernel: Kernel, runs: float) -> None:
        if not self._to_run:
            return
        self._work += runs * (1 + work(kernel.body))
        instructions = runs * (1 + instructions_run(kernel.body))
        if instructions <= self._spare_instructions:
            quick = self._kernels.write(kernel, f"quick.{DIGEST}", is_hot=False).symbol
            if can_be_quick(quick.definition("")):
                self._spare_instructions -= instructions
                self._units.add([quick])
                return
        self._units.add([self._kernels.write(kernel, f"hot.{DIGEST}").symbol])

    def write_code(self) -> None:
        for step in walk(self.program.steps):
            if isinstance(step, HostCall) and isinstance(step.call.callee, calls.EachDevice):
                module = Module(step.call.name, each_device.function_of(step.instruction))
                program = _OneDevice(module, self).program
                self.device_programs[step] = program
                self.program.constants.update(program.constants)
        self._units.start_hot()
        self.native = write_module(self.program, self.device_programs, self._kernels, self.processor, self.options.ftz)
        self.arena_bytes = self.native.arena_bytes

    def emit(self, stage: str) -> str:
        return translate(self.native.text, self.processor, stage)

    @blamed_on("write-code")
    def binary(self) -> Binary:
        native, program = self.native, self.program
        self._units.add([native.entry, *native.support])
        is_predictable = self._is_predictable()
        ends_soon = is_predictable and self._is_brief()
        return Binary(
            self.interface(),
            self._units.promise(ENTRY) if ends_soon and MAY_PROMISE.get() else self._units.code(),
            ENTRY,
            pack_constants(program, native.constants),
            native.arena_bytes,
            native.host_calls,
            program.reused_parameters(),
            self.step_names(),
            self.layouts,
            native.has_tasks,
            is_predictable,
            ends_soon,
        )

    def _is_predictable(self) -> bool:
        return has_fixed_trips(self.normalized) and not any(type(step) is HostCall for step in walk(self.program.steps))

    def _is_brief(self) -> bool:
        """The work of a loop that has become a kernel is only a guess."""
        has_loop = any("while" in computation.opcodes for computation in self.normalized.computations())
        return not has_loop and is_brief(self._work, sum(result.byte_size for result in self.program.results))


class _OneDevice(Compilation):
    """A function that each device, or each part of a batch, runs alone. It is a task, and so shares out no others."""

    def __init__(self, module: Module, whole: Compilation) -> None:
        self._whole = whole
        options = replace(whole.options, donate=(), without=(*whole.options.without, "side-by-side"))
        super().__init__(module, options, whole.processor)

    def scheduled(self, kernel: Kernel, runs: float) -> None:
        self._whole.scheduled(kernel, math.inf)

    def write_code(self) -> None:
        """That of the whole program holds it."""
