"""The passes that take a module to the CPU, in their order."""

from __future__ import annotations

from fusewright.backends.cpu.entry import ENTRY, write_module
from fusewright.backends.cpu.machine_code import generate, translate
from fusewright.backends.cpu.processors import Processor
from fusewright.backends.cpu.units import split
from fusewright.ir.graph.instructions import Module
from fusewright.options import Options
from fusewright.passes.lower.regions import lower
from fusewright.passes.memory.arena import pack_constants
from fusewright.passes.memory.assignment import assign
from fusewright.passes.memory.copies import launch_large_copies
from fusewright.passes.rewrites import normalize
from fusewright.passes.schedule.cpu import schedule
from fusewright.passes.schedule.launches import schedule_program
from fusewright.passes.schedule.small_loops import fuse_small_loops
from fusewright.runtime.binary import Binary
from fusewright.runtime.donation import donated_leaves


class Compilation:
    """Everything up to LLVM's text. It is large, so an executable makes it again when asked to explain itself."""

    def __init__(self, module: Module, options: Options, processor: Processor) -> None:
        self.module = module
        self.processor = processor
        donated = donated_leaves(module.entry, options.donate)
        self.normalized = normalize(module)
        self.dataflow = lower(self.normalized, options.contract)
        self.program = assign(self.dataflow, donated)
        fuse_small_loops(self.program)
        if processor.target.threads > 1:
            launch_large_copies(self.program)
        schedule_program(self.program, lambda kernel, repeats: schedule(kernel, processor.target, repeats))
        self.native = write_module(self.program, processor, options.ftz)
        self.arena_bytes = self.native.arena_bytes

    def emit(self, stage: str) -> str:
        return translate(self.native.text, self.processor, stage)

    def binary(self) -> Binary:
        native, program = self.native, self.program
        return Binary(
            self.module,
            generate(split(native.text), self.processor),
            ENTRY,
            pack_constants(program, native.constants),
            native.arena_bytes,
            [step.instruction for step in native.host_calls],
            program.reused_parameters(),
        )
