"""Computes a stretch of one axis of a value, from the same stretch of what the value is made of."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.traits import POINTWISE, VIEWS
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor, iota
from fusewright.matmul import non_contracting_dims
from fusewright.passes.rewrites.graph import Graph

Along = tuple[Instruction, int]
Axes = tuple[int | None, ...]


def users_of(computation: Computation) -> dict[Instruction, list[Instruction]]:
    users: dict[Instruction, list[Instruction]] = {}
    for user in computation.instructions:
        for operand in user.operands:
            users.setdefault(operand, []).append(user)
    return users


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


def axes_of_operands(value: Instruction, axes: Axes) -> list[Axes] | None:
    """The same, for several at once."""
    each = [[None] * len(value.operands) if axis is None else operand_axes(value, axis) for axis in axes]
    if None in each:
        return None
    return [tuple(source and source[1] for source in sources) for sources in zip(*filter(None, each))]


def axis_after(user: Instruction, value: Instruction, axis: int) -> int | None:
    """The user's axis that runs with this one of its operand."""
    axes = range(user.shape.rank if user.shape.is_array else 0)
    return next((n for n in axes if (value, axis) in (operand_axes(user, n) or ())), None)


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


class Block:
    """`sizes` elements from `starts` on, along several axes. `Axes` say which of a value's those are, if it has them.

    A value is cut out of what stands for it in the graph, which `copies` has. But a view, and what is to be
    `recomputed`, is made of its operands' blocks, if those are there too.
    """

    def __init__(
        self,
        graph: Graph,
        copies: Mapping[Instruction, Instruction],
        recomputed: Callable[[Instruction], bool],
        starts: Sequence[Tensor],
        sizes: Sequence[int],
    ) -> None:
        self.graph, self._copies, self._recomputed, self._starts, self._sizes = graph, copies, recomputed, starts, sizes
        self.parts: dict[tuple[Instruction, Axes], Instruction] = {}

    def of(self, value: Instruction, axes: Axes) -> Tensor:
        parts, pending = self.parts, [(value, axes)]
        while pending:
            old, along = wanted = pending.pop()
            if wanted in parts:
                continue
            is_whole = all(axis is None for axis in along)
            is_cheap = (old.opcode in VIEWS or self._recomputed(old)) and all(x in self._copies for x in old.operands)
            is_cut = old in self._copies and (is_whole or not is_cheap)
            if is_cut or (each := axes_of_operands(old, along)) is None:
                parts[wanted] = self.cut(Tensor(self.graph, self._copies[old]), along).node
            elif missing := [source for source in zip(old.operands, each) if source not in parts]:
                pending += [wanted, *missing]
            else:
                parts[wanted] = self.apply(old, along, [parts[source] for source in zip(old.operands, each)])
        return Tensor(self.graph, parts[value, axes])

    def apply(self, op: Instruction, axes: Axes, operands: Sequence[Instruction]) -> Instruction:
        """The op on operands that have been cut already."""
        graph, shape = self.graph, Shape(op.shape.dtype, self._dims(op.shape.dims, axes))
        graph.origin = op
        if op.opcode == "iota" and (axis := op.attrs["iota_dimension"]) in axes:
            start = self._starts[axes.index(axis)]
            return (iota(graph, start.dtype, shape.dims, axis) + start).convert(shape.dtype).node
        return graph.op(op.opcode, *operands, shape=shape, **op.attrs)

    def cut(self, whole: Tensor, axes: Axes) -> Tensor:
        sizes = self._dims(whole.dims, axes)
        return (
            whole
            if sizes == whole.dims
            else whole.apply("dynamic-slice", *self._corner(whole, axes), dynamic_slice_sizes=sizes)
        )

    def put(self, whole: Tensor, axes: Axes, part: Tensor) -> Tensor:
        return whole.apply("dynamic-update-slice", part, *self._corner(whole, axes))

    def _dims(self, dims: Sequence[int], axes: Axes) -> tuple[int, ...]:
        return tuple(self._sizes[axes.index(n)] if n in axes else size for n, size in enumerate(dims))

    def _corner(self, whole: Tensor, axes: Axes) -> list[Tensor]:
        return [self._starts[axes.index(n)] if n in axes else self._starts[0].like(0) for n in range(whole.rank)]


class Window:
    """A block along one axis. What is computed element by element is cut out only if it has up to `largest` of them."""

    def __init__(
        self, graph: Graph, copies: Mapping[Instruction, Instruction], largest: int, start: Tensor, size: int
    ) -> None:
        self.graph = graph
        self._block = Block(graph, copies, lambda x: x.opcode in POINTWISE and x.shape.size > largest, [start], [size])

    def of(self, value: Instruction, axis: int) -> Tensor:
        return self._block.of(value, (axis,))

    def apply(self, op: Instruction, axis: int, operands: Sequence[Instruction]) -> Instruction:
        return self._block.apply(op, (axis,), operands)
