"""Where a program's arrays lie, and for how long."""

from __future__ import annotations

import bisect
from collections.abc import Iterable

from fusewright.api.report.records import Memory, Temporary
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.program.steps import walk, working_steps
from fusewright.ir.targets import GpuTarget
from fusewright.passes.memory.arena import lifetimes, plan_arena
from fusewright.passes.pipeline import Compilation


def memory_plan(compilation: Compilation) -> Memory:
    program, target = compilation.program, compilation.target
    arena = plan_arena(program, target.arena_bytes if isinstance(target, GpuTarget) else None)
    spans = lifetimes(program.steps)
    working = set(working_steps(program))
    positions = [n for n, step in enumerate(walk(program.steps)) if step in working]
    temporaries = []
    for buffer, offset in arena.offsets.items():
        last = max(0, bisect.bisect_right(positions, spans[buffer][1]) - 1)
        first = min(last, bisect.bisect_left(positions, spans[buffer][0]))
        if buffer.size:
            kind = f"{buffer.dtype.name}[{buffer.size}]"
            temporaries.append(Temporary(buffer.name, kind, buffer.byte_size, offset, first, last))
    return Memory(
        argument_bytes=_bytes(program.parameters),
        result_bytes=_bytes(program.results),
        donated_bytes=_bytes(program.results[n] for n in program.reused_parameters()),
        constant_bytes=_bytes(program.constants),
        scratch_bytes=compilation.arena_bytes - arena.size,
        temporaries=tuple(temporaries),
    )


def _bytes(buffers: Iterable[Buffer]) -> int:
    return sum(buffer.byte_size for buffer in buffers)
