"""A module as LLVM IR and machine code."""

from __future__ import annotations

from fusewright.backends.cpu.entry import ENTRY, write_module
from fusewright.backends.cpu.machine_code import generate, translate
from fusewright.backends.cpu.processors import Processor
from fusewright.ir.graph.modules import Module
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
        self.native = write_module(self.program, self.processor, self.options.ftz)
        self.arena_bytes = self.native.arena_bytes

    def emit(self, stage: str) -> str:
        return translate(self.native.text, self.processor, stage)

    @blamed_on("write-code")
    def binary(self) -> Binary:
        native, program = self.native, self.program
        return Binary(
            self.module,
            generate(native.units(), self.processor),
            ENTRY,
            pack_constants(program, native.constants),
            native.arena_bytes,
            native.host_calls,
            program.reused_parameters(),
            self.step_names(),
        )
