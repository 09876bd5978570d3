"""An `opt-barrier` costs nothing at run time. It only keeps what follows it from being fused with what comes before."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.queries import has_effects
from fusewright.ir.kernel.ir import Buffer
from fusewright.passes.fusion.stages import Unit


def between_barriers(computation: Computation, units: Sequence[Unit]) -> list[list[Unit]]:
    """The units, in runs that are ordered and fused apart.

    HLO text is in the order of its results, and so leaves each layer's weight gradient to the end, which would keep
    all that was recomputed for it. So what only uses up the values after a barrier runs before the next one.
    """
    if "opt-barrier" not in computation.opcodes:
        return [list(units)]
    barriers = 0
    written_in: dict[Instruction, int] = {}
    waits_for: dict[Instruction, int] = {}  # the last barrier that it depends on, counted from 1
    for instruction in computation.instructions:
        waits_for[instruction] = max((waits_for[operand] for operand in instruction.operands), default=0)
        if instruction.opcode == "opt-barrier":
            barriers = waits_for[instruction] = barriers + 1
        written_in[instruction] = barriers
    runs: list[list[Unit]] = [[] for _ in range(barriers + 1)]
    made_in: dict[Buffer, int] = {}
    for unit in units:
        run = written_in[unit.instruction]
        if waits_for[unit.instruction] and not has_effects(unit.instruction) and not _spreads(unit):
            run = max([waits_for[unit.instruction], *(made_in.get(buffer, 0) for buffer in unit.reads)])
        runs[run].append(unit)
        made_in.update(dict.fromkeys(unit.writes, run))
    return runs


def _spreads(unit: Unit) -> bool:
    return sum(buffer.byte_size for buffer in unit.writes) > sum(buffer.byte_size for buffer in unit.reads)
