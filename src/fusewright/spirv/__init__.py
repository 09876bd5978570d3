"""A SPIR-V toolkit: binaries, assembly text, validation, loop analyses and loop fusion. See docs/spirv.md."""

from fusewright.spirv.analysis.function import Analysis, analyse
from fusewright.spirv.analysis.loops import Loop
from fusewright.spirv.analysis.pressure import RegisterPressure
from fusewright.spirv.binary import read, write
from fusewright.spirv.fusion.compatibility import Refusal
from fusewright.spirv.fusion.driver import Decision, fuse, fuse_loops, why_illegal, why_incompatible
from fusewright.spirv.module import Block, Function, Id, Instruction, Module
from fusewright.spirv.text.assembler import assemble
from fusewright.spirv.text.disassembler import disassemble
from fusewright.spirv.transforms.loop_forms import close_loop, create_preheaders
from fusewright.spirv.transforms.ssa import promote_locals
from fusewright.spirv.validation import validate

__all__ = [
    "Analysis",
    "Block",
    "Decision",
    "Function",
    "Id",
    "Instruction",
    "Loop",
    "Module",
    "Refusal",
    "RegisterPressure",
    "analyse",
    "assemble",
    "close_loop",
    "create_preheaders",
    "disassemble",
    "fuse",
    "fuse_loops",
    "promote_locals",
    "read",
    "validate",
    "why_illegal",
    "why_incompatible",
    "write",
]
