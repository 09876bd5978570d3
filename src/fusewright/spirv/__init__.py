"""A SPIR-V toolkit: binaries, assembly text, validation, loop analyses and loop fusion. See docs/spirv.md."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fusewright.spirv.analysis.function import Analysis, analyse
    from fusewright.spirv.analysis.loops import Loop
    from fusewright.spirv.analysis.pressure import RegisterPressure
    from fusewright.spirv.binary import read, write
    from fusewright.spirv.fusion.compatibility import Refusal
    from fusewright.spirv.fusion.driver import (
        Decision,
        fuse,
        fuse_loops,
        normalise_loops,
        why_illegal,
        why_incompatible,
    )
    from fusewright.spirv.module import Block, Function, Id, Instruction, Module
    from fusewright.spirv.text.assembler import assemble
    from fusewright.spirv.text.disassembler import disassemble
    from fusewright.spirv.transforms.loop_forms import close_loop, create_preheaders
    from fusewright.spirv.transforms.ssa import promote_locals
    from fusewright.spirv.transforms.stripping import compact_ids, strip_debug, strip_nonsemantic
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
    "compact_ids",
    "create_preheaders",
    "disassemble",
    "fuse",
    "fuse_loops",
    "normalise_loops",
    "promote_locals",
    "read",
    "strip_debug",
    "strip_nonsemantic",
    "validate",
    "why_illegal",
    "why_incompatible",
    "write",
]

# Each name is imported when first used, so that a build which only validates loads no optimiser.
_HOMES = {
    "analysis.function": ("Analysis", "analyse"),
    "analysis.loops": ("Loop",),
    "analysis.pressure": ("RegisterPressure",),
    "binary": ("read", "write"),
    "fusion.compatibility": ("Refusal",),
    "fusion.driver": ("Decision", "fuse", "fuse_loops", "normalise_loops", "why_illegal", "why_incompatible"),
    "module": ("Block", "Function", "Id", "Instruction", "Module"),
    "text.assembler": ("assemble",),
    "text.disassembler": ("disassemble",),
    "transforms.loop_forms": ("close_loop", "create_preheaders"),
    "transforms.ssa": ("promote_locals",),
    "transforms.stripping": ("compact_ids", "strip_debug", "strip_nonsemantic"),
    "validation": ("validate",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
