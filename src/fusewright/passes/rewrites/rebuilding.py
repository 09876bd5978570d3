"""Spells an update as a choice between old and new elements, where it cannot be done in place with no other pass.

That pays if most of the array is updated, or if one op reads the result, which then need not be stored at all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from fusewright.ir.graph.attributes import SliceDim
from fusewright.ir.graph.dtypes import PRED
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.ops.traits import POINTWISE, UPDATES
from fusewright.ir.graph.queries import result_list, splat
from fusewright.ir.graph.tensors import constant, index_type, iota, tensors
from fusewright.ir.targets import Target
from fusewright.passes.cost import rewrites as cost
from fusewright.passes.fusion.inlining import can_inline, under_reshapes
from fusewright.passes.fusion.overwrites import last_reads, reads_elsewhere
from fusewright.passes.rewrites.copying import Copier
from fusewright.passes.rewrites.graph import Rules
from fusewright.passes.rewrites.updates import Update
from fusewright.passes.rewrites.windowing import users_of

_ONE_PASS = ("reduce", "slice", "transpose", "reverse", "pad", "concatenate")


def rebuild_large_updates(module: Module, target: Target, rules: Rules) -> Module:
    return _Rebuilder.run(module, target, rules, _find_updates)


def _find_updates(computation: Computation, _: Target) -> list[Instruction]:
    large = {
        op: position
        for position, op in enumerate(computation.instructions)
        if op.opcode == "dynamic-update-slice" and cost.is_worth_rebuilding(op.shape.size)
    }
    if not large:
        return []
    stored = set(result_list(computation))
    latest, users = last_reads(computation, stored), users_of(computation)

    def needs_two_passes(update: Instruction) -> bool:
        x = under_reshapes(update.operands[0])
        is_made_for_it = can_inline(x) or x.opcode in ("parameter", "constant")
        return is_made_for_it or latest[x] > large[update] or reads_elsewhere(update.operands[1], update, {x}, stored)

    def rebuilt_with(update: Instruction) -> list[Instruction]:
        if _is_fixed(update) and cost.is_nearly_whole(update.operands[1].shape.size, update.shape.size):
            return [update]
        return _chain_read_in_passing(update, users)

    return [each for update in large if needs_two_passes(update) for each in rebuilt_with(update)]


def _is_fixed(update: Instruction) -> bool:
    return all(splat(start) is not None for start in update.operands[2:])


def _is_line(update: Instruction) -> bool:
    """Is it a row, a column, a plane or an element?"""
    return all(size in (1, whole) for size, whole in zip(update.operands[1].shape.dims, update.shape.dims))


def _chain_read_in_passing(first: Instruction, users: Mapping[Instruction, list[Instruction]]) -> list[Instruction]:
    """A few updates that begin with this one, if one light op alone reads their result, and each element once."""
    chain: list[Instruction] = []
    value = first
    while value.opcode == "dynamic-update-slice":
        if len(chain) == cost.MOST_REBUILT or not (_is_fixed(value) or _is_line(value)):
            return []
        chain.append(value)
        readers = [user for user in users.get(value, ()) if not _only_feeds_next(user, value, users)]
        if len(readers) != 1 or (readers[0].opcode in UPDATES and readers[0].operands[0] is not value):
            return []
        (value,) = readers
    while value.opcode == "reshape" and len(users.get(value, ())) == 1:
        (value,) = users[value]
    return chain if value.opcode in POINTWISE or value.opcode in _ONE_PASS else []


def _only_feeds_next(user: Instruction, value: Instruction, users: Mapping[Instruction, list[Instruction]]) -> bool:
    """As the old elements do in `x.at[i].add(y)`."""
    updates = (Update(each) for each in users[value] if each.opcode == "dynamic-update-slice")
    return any(update.is_replaced(user) for update in updates)


class _Rebuilder(Copier[Instruction]):
    def rewrite(self, found: Sequence[Instruction]) -> None:
        updates = set(found)
        for instruction in self._old.instructions:
            if instruction in updates:
                self._graph.origin = instruction
                self._new[instruction] = (self._by_mask if _is_line(instruction) else self._around)(instruction)
            else:
                self._copy(instruction)

    def _by_mask(self, update: Instruction) -> Instruction:
        x, new, *starts = tensors(self._graph, (self._new[operand] for operand in update.operands))
        is_new = constant(self._graph, PRED, True)
        for axis, (start, size, whole) in enumerate(zip(starts, new.dims, x.dims)):
            if size < whole:
                largest = min(whole - 1, np.iinfo(start.dtype.numpy).max)
                place = start.op("maximum", 0).op("minimum", largest).convert(index_type(whole))
                is_new &= iota(self._graph, place.dtype, x.dims, axis).equal(place)
        whole_axes = [axis for axis, size in enumerate(new.dims) if size > 1]
        line = new.reshape(*(new.dims[axis] for axis in whole_axes))
        return is_new.select(line.spread(x.dims, whole_axes), x).node

    def _around(self, update: Instruction) -> Instruction:
        graph = self._graph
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
