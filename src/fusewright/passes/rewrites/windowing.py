"""Computes a stretch of one axis of a value, from the same stretch of what the value is made of."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import POINTWISE, VIEWS
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor, iota
from fusewright.matmul import non_contracting_dims
from fusewright.passes.rewrites.graph import Graph

Along = tuple[Instruction, int]


def dot_axes(dot: Instruction) -> list[dict[int, int]]:
    """For each operand, the axis of the result that each of its own becomes, if it is not summed over."""
    found, count = [], len(dot.attrs["lhs_batch_dims"])
    for side, operand in zip(("lhs", "rhs"), dot.operands):
        batch = dot.attrs[f"{side}_batch_dims"]
        free = non_contracting_dims(operand.shape, batch, dot.attrs[f"{side}_contracting_dims"])
        found.append({axis: n for n, axis in (*enumerate(batch), *enumerate(free, count))})
        count += len(free)
    return found


def operand_axes(value: Instruction, axis: int) -> list[Along | None] | None:
    """For each operand, its axis that runs with this one, if it has one. None if the op mixes that axis up."""
    opcode, operands = value.opcode, value.operands
    if opcode in POINTWISE or opcode == "iota":
        return [(operand, axis) for operand in operands]
    if opcode == "transpose":
        return [(operands[0], value.attrs["dimensions"][axis])]
    if opcode == "broadcast":
        axes = value.attrs["dimensions"]
        return [(operands[0], axes.index(axis)) if axis in axes else None]
    if opcode == "dot":
        sides = zip(operands, dot_axes(value))
        return [next(((x, own) for own, place in places.items() if place == axis), None) for x, places in sides]
    if opcode == "reduce" and value.shape.is_array:
        kept = [n for n in range(operands[0].shape.rank) if n not in value.attrs["dimensions"]]
        return [(operands[0], kept[axis]), None]
    if opcode == "concatenate" and axis not in value.attrs["dimensions"]:
        return [(operand, axis) for operand in operands]
    if opcode == "gather" and axis not in value.attrs["offset_dims"] and not value.attrs["operand_batching_dims"]:
        return [None, (operands[1], indices_axis(value, axis, value.attrs["offset_dims"]))]
    if opcode == "reshape":
        new, old = value.shape.dims, operands[0].shape.dims
        same = [n for n, size in enumerate(old) if size == new[axis] and math.prod(old[:n]) == math.prod(new[:axis])]
        return [(operands[0], same[0])] if same else None
    return None


def indices_axis(op: Instruction, axis: int, window_axes: Sequence[int]) -> int:
    """That of a gather's or scatter's indices which runs with this one of its results or updates."""
    number = axis - sum(other < axis for other in window_axes)
    return number + (number >= int(op.attrs["index_vector_dim"]))


def only_for(wanted: Along, uses: Counter[Instruction], root: Instruction) -> set[Instruction]:
    """The values whose every use is along one axis, in making what is wanted. That is used once itself."""
    own: set[Instruction] = set()
    reached: Counter[Along] = Counter()
    pending = [wanted]
    while pending:
        value, axis = along = pending.pop()
        reached[along] += 1
        if reached[along] == uses[value] and value is not root and (sources := operand_axes(value, axis)) is not None:
            own.add(value)
            pending += filter(None, sources)
    return own


@dataclass(frozen=True)
class Window:
    """`size` elements from `start` on.

    A value of up to `largest` elements is cut out of what stands for it in the graph, which `copies` has.
    """

    graph: Graph
    copies: Mapping[Instruction, Instruction]
    largest: int
    start: Tensor
    size: int

    def of(self, value: Instruction, axis: int) -> Tensor:
        parts: dict[Along, Instruction] = {}
        pending = [(value, axis)]
        while pending:
            old, along = pending[-1]
            is_cheap = old.opcode in VIEWS or (old.opcode in POINTWISE and old.shape.size > self.largest)
            is_cut = old in self.copies and not is_cheap
            sources = None if is_cut else operand_axes(old, along)
            if missing := [source for source in sources or () if source and source not in parts]:
                pending += missing
            elif sources is None:
                parts[pending.pop()] = Tensor(self.graph, self.copies[old]).window(along, self.start, self.size).node
            else:
                operands = [parts[source] if source else self.copies[x] for source, x in zip(sources, old.operands)]
                parts[pending.pop()] = self.apply(old, along, operands)
        return Tensor(self.graph, parts[value, axis])

    def apply(self, op: Instruction, axis: int, operands: Sequence[Instruction]) -> Instruction:
        """The op on operands that have been cut already."""
        graph, dims = self.graph, op.shape.dims
        graph.origin = op
        shape = Shape(op.shape.dtype, (*dims[:axis], self.size, *dims[axis + 1 :]))
        if op.opcode == "iota" and op.attrs["iota_dimension"] == axis:
            return (iota(graph, self.start.dtype, shape.dims, axis) + self.start).convert(shape.dtype).node
        return graph.op(op.opcode, *operands, shape=shape, **op.attrs)
