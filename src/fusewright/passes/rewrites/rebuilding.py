"""Writes an array afresh where most of it is updated and that cannot be done in place, which would take two passes."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir.graph.attributes import SliceDim
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.queries import result_list, splat
from fusewright.ir.targets import Target
from fusewright.passes.cost import rewrites as cost
from fusewright.passes.fusion.inlining import can_inline, under_reshapes
from fusewright.passes.fusion.overwrites import last_reads, reads_elsewhere
from fusewright.passes.rewrites.copying import Copier
from fusewright.passes.rewrites.graph import Rules


def rebuild_large_updates(module: Module, target: Target, rules: Rules) -> Module:
    return _Rebuilder.run(module, target, rules, _find_updates)


def _find_updates(computation: Computation, _: Target) -> list[Instruction]:
    large = {
        op: position
        for position, op in enumerate(computation.instructions)
        if op.opcode == "dynamic-update-slice"
        and cost.rebuilds_around(op.operands[1].shape.size, op.shape.size)
        and all(splat(start) is not None for start in op.operands[2:])
    }
    if not large:
        return []
    stored = set(result_list(computation))
    latest = last_reads(computation, stored)

    def needs_two_passes(update: Instruction) -> bool:
        x = under_reshapes(update.operands[0])
        is_made_for_it = can_inline(x) or x.opcode in ("parameter", "constant")
        return is_made_for_it or latest[x] > large[update] or reads_elsewhere(update.operands[1], update, {x}, stored)

    return list(filter(needs_two_passes, large))


class _Rebuilder(Copier[Instruction]):
    def rewrite(self, found: Sequence[Instruction]) -> None:
        updates = set(found)
        for instruction in self._old.instructions:
            if instruction in updates:
                self._new[instruction] = self._around(instruction)
            else:
                self._copy(instruction)

    def _around(self, update: Instruction) -> Instruction:
        graph = self._graph
        graph.origin = update
        x, new, *starts = (self._new[operand] for operand in update.operands)
        bounds = []
        for start, whole, size in zip(starts, x.shape.dims, new.shape.dims):
            first = min(max(int(splat(start) or 0), 0), whole - size)
            bounds.append(SliceDim(first, first + size))
        for axis in reversed(range(x.shape.rank)):
            before, after = (
                graph.op("slice", x, slice=(*bounds[:axis], part, *bounds[axis + 1 :]))
                for part in (SliceDim(0, bounds[axis].start), SliceDim(bounds[axis].limit, x.shape.dims[axis]))
            )
            new = graph.op("concatenate", before, new, after, dimensions=(axis,))
            bounds[axis] = SliceDim(0, x.shape.dims[axis])
        return new
