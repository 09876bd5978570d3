"""The passes that take a module to the CPU, in their order."""

from __future__ import annotations

from fusewright.backends.cpu.entry import write_module
from fusewright.backends.cpu.loading import Binary, pack_constants
from fusewright.backends.cpu.machine_code import translate
from fusewright.backends.cpu.processors import Processor
from fusewright.hlo.graph import Module
from fusewright.lower.regions import lower
from fusewright.memory.assignment import assign
from fusewright.options import Options
from fusewright.program.small_loops import fuse_small_loops
from fusewright.rewrites import normalize
from fusewright.schedule.cpu import schedule
from fusewright.schedule.launches import schedule_program


class Compilation:
    """Everything up to LLVM's text. It is large, so an executable makes it again when asked to explain itself."""

    def __init__(self, module: Module, options: Options, processor: Processor) -> None:
        self.processor = processor
        self.normalized = normalize(module)
        self.dataflow = lower(self.normalized, options.contract)
        self.program = assign(self.dataflow)
        fuse_small_loops(self.program)
        schedule_program(self.program, lambda kernel, repeats: schedule(kernel, processor.target, repeats))
        self.native = write_module(self.program, processor, options.ftz)

    def binary(self) -> Binary:
        native = self.native
        return Binary(
            translate(native.text, self.processor, "object"),
            pack_constants(self.program.constants, native.constants),
            native.arena_bytes,
            [step.instruction for step in native.host_calls],
        )
