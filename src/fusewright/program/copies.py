"""Copies as kernels, which a schedule can share among threads."""

from __future__ import annotations

from fusewright.indexing import ZERO
from fusewright.loops import ir
from fusewright.loops.builder import Builder
from fusewright.loops.ir import Buffer, Kernel
from fusewright.program.steps import Copy, Launch, Program, nested, walk

_LARGE_ELEMENTS = 1 << 17


def launch_large_copies(program: Program) -> None:
    for steps in [program.steps, *(inner for step in walk(program.steps) for inner in nested(step))]:
        for n, step in enumerate(steps):
            if isinstance(step, Copy) and step.source.size >= _LARGE_ELEMENTS:
                builder, args = Builder(), [step.source, step.target]
                write_copy(builder, *args)
                steps[n] = Launch("copy", Kernel(tuple(args), builder.body), args, [step.target])


def write_copy(builder: Builder, source: Buffer, target: Buffer) -> None:
    if source.size == 1:
        builder.store(target, ZERO, builder.load(source, ZERO))
        return
    axis = ir.axis(source.size)
    with builder.map([axis]):
        builder.store(target, axis.index, builder.load(source, axis.index))
