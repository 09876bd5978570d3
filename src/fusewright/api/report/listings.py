"""Each step's own part of the program's HLO, loops and machine code."""

from __future__ import annotations

import re

from fusewright.api.report.records import Listing
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.kernel.ir import Kernel
from fusewright.ir.kernel.printer import print_kernel
from fusewright.ir.program.steps import HostCall, Launch, Step, working_steps
from fusewright.passes.lower.outline import Outline
from fusewright.passes.pipeline import Compilation

_LONGEST_LINE = 600  # a constant may have millions of elements

# A kernel's code in each language. Distinct kernels are written, or else numbered, in the order of their first launch.
_KERNELS = {
    "asm": r"^_?kernel(?P<number>\d+)\.\S*:.*?(?=^\.Lfunc_end|^_\w|\Z)",
    "ptx": r"^\.visible \.entry \w+.*?^\}$",
    "spirv": r"^; Kernel: \w+.*?(?=^; Kernel: |\Z)",
}


def list_steps(compilation: Compilation, outline: Outline, code_stage: str) -> list[Listing]:
    steps = working_steps(compilation.program)
    launched = {step: _kernels_of(step, compilation) for step in steps}
    kernels = dict.fromkeys(kernel for own in launched.values() for kernel in own)
    found = re.finditer(_KERNELS[code_stage], compilation.emit(code_stage), re.MULTILINE | re.DOTALL)
    in_order = sorted(found, key=lambda code: int(code.groupdict().get("number", code.start())))
    codes = {kernel: code[0] for kernel, code in zip(kernels, in_order, strict=True)}
    loops = {kernel: f"kernel{print_kernel(kernel)}" for kernel in kernels}
    listings = []
    for step in steps:
        if isinstance(step, Launch):
            made = [outline.made[op] for op in dict.fromkeys(step.computes) if op in outline.made]
        else:
            made = [step.instruction] if isinstance(step, HostCall) else []
        texts = ("\n".join(each[kernel] for kernel in launched[step]) for each in (loops, codes))
        listings.append(Listing("\n".join(map(_hlo, made)), *texts))
    return listings


def _kernels_of(step: Step, compilation: Compilation) -> list[Kernel]:
    inside = working_steps(compilation.device_programs[step]) if step in compilation.device_programs else [step]
    return list(dict.fromkeys(each.kernel for each in inside if isinstance(each, Launch)))


def _hlo(op: Instruction) -> str:
    """A module of its own: the inside of a fusion, or any other instruction on parameters."""
    if op.opcode == "fusion":
        entry = op.attrs["calls"]
    else:
        given = tuple(Instruction(x.name, "parameter", x.shape, (), {"number": n}) for n, x in enumerate(op.operands))
        root = Instruction(op.name, op.opcode, op.shape, given, op.attrs, op.place, op.metadata)
        entry = Computation(op.name, [*given, root], root)
    lines = str(Module(op.name, entry)).split("\n")
    return "\n".join(line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]} ..." for line in lines)
