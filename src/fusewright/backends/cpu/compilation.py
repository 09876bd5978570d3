"""A module as LLVM IR and machine code."""

from __future__ import annotations

from dataclasses import replace

from fusewright.backends.cpu.entry import ENTRY, write_module
from fusewright.backends.cpu.machine_code import generate, translate
from fusewright.backends.cpu.processors import Processor
from fusewright.ir.definitions.each_device import function_of
from fusewright.ir.graph.modules import Module
from fusewright.ir.program.calls import EachDevice
from fusewright.ir.program.steps import HostCall, Program, Step, walk
from fusewright.options import Options
from fusewright.passes import pipeline
from fusewright.passes.driver import Watch, blamed_on, run_passes
from fusewright.passes.memory.arena import pack_constants
from fusewright.runtime.binary import Binary


class Compilation(pipeline.Compilation):
    def __init__(self, module: Module, options: Options, processor: Processor, watch: Watch | None = None) -> None:
        super().__init__(module, options, processor.target)
        self.processor = processor
        run_passes(self, watch)

    def write_code(self) -> None:
        self.device_programs: dict[Step, Program] = {}
        for step in walk(self.program.steps):
            if isinstance(step, HostCall) and isinstance(step.call.callee, EachDevice):
                module = Module(step.call.name, function_of(step.instruction))
                program = _OneDevice(module, replace(self.options, donate=()), self.processor).program
                self.device_programs[step] = program
                self.program.constants.update(program.constants)
        self.native = write_module(self.program, self.device_programs, self.processor, self.options.ftz)
        self.arena_bytes = self.native.arena_bytes

    def emit(self, stage: str) -> str:
        return translate(self.native.text, self.processor, stage)

    @blamed_on("write-code")
    def binary(self) -> Binary:
        native, program = self.native, self.program
        return Binary(
            self.interface(),
            generate(native.units(), self.processor),
            ENTRY,
            pack_constants(program, native.constants),
            native.arena_bytes,
            native.host_calls,
            program.reused_parameters(),
            self.step_names(),
            self.layouts,
        )


class _OneDevice(Compilation):
    """A function that each device runs alone."""

    def write_code(self) -> None:
        """That of the whole program holds it."""
