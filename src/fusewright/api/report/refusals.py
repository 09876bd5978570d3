"""Sums up the refusals of fusion, which are between instructions, as one for each pair of steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fusewright.api.report.records import End, Reason, RefusedFusion
from fusewright.api.report.sources import Sources
from fusewright.ir.graph.instructions import Instruction
from fusewright.passes.fusion.refusals import Refusal
from fusewright.passes.lower.dataflow import Node

_FIRST, _LAST = 0, -1


def refused_fusions(
    nodes: Mapping[Instruction, Node], homes: Mapping[Instruction, Sequence[int]], sources: Sources
) -> tuple[RefusedFusion, ...]:
    """`homes` has the steps that compute each stored instruction. A loop or a conditional may have none."""

    def end(op: Instruction, part: int) -> End:
        return End(homes[op][part] if op in homes else None, op.name, sources.own(op))

    pairs: dict[tuple[object, ...], list[Refusal]] = {}
    for refusal in (refusal for node in nodes.values() for refusal in node.refusals):
        writer, reader = (homes[op][_FIRST] if op in homes else nodes.get(op) for op in refusal[:2])
        if writer is not None and writer != reader:  # a small loop has become one kernel after all
            pairs.setdefault((writer, reader), []).append(refusal)
    found = []
    for refusals in pairs.values():
        # An obstacle of order follows from some other one, which says more.
        writing, reading, obstacle, other = min(refusals, key=lambda refusal: refusal.other is not None)
        values = dict.fromkeys(refusal.writer for refusal in refusals)
        ends = end(writing, _LAST), end(reading, _FIRST), end(other, _FIRST) if other else None
        reason = Reason(obstacle.name.lower(), obstacle.cause, obstacle.advice)
        size = sum(value.shape.byte_size for value in values)
        found.append(RefusedFusion(*ends, tuple(value.name for value in values), size, reason))
    return tuple(found)
