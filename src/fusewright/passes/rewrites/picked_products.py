"""Computes only the elements of a product that a gather picks, as `diag(a @ b)` and `(a @ b)[rows]` do."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.ops.traits import POINTWISE
from fusewright.ir.graph.queries import count_uses
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor
from fusewright.ir.targets import Target
from fusewright.passes.cost import rewrites as cost
from fusewright.passes.rewrites.copying import Copier
from fusewright.passes.rewrites.graph import Rules
from fusewright.passes.rewrites.windowing import dot_axes


class _Pick(NamedTuple):
    gather: Instruction
    own: list[Instruction]  # the products and what is made of them for it alone, each after its operands


def pick_before_multiplying(module: Module, target: Target, rules: Rules) -> Module:
    return _Rewriter.run(module, target, rules, _find_picks)


def _find_picks(computation: Computation, _: Target) -> list[_Pick]:
    gathers = [op for op in computation.instructions if op.opcode == "gather" and _takes_points(op)]
    uses = count_uses(computation) if gathers else Counter()
    found = []
    for gather in gathers:
        own, met, pending = [], Counter[Instruction](), [gather.operands[0]]
        while pending:
            met[value := pending.pop()] += 1
            if met[value] < uses[value] or value is computation.root:
                continue
            if value.opcode in POINTWISE:
                pending += value.operands
            if value.opcode in POINTWISE or (value.opcode == "dot" and _pays(gather, value)):
                own.append(value)
        if any(value.opcode == "dot" for value in own):
            found.append(_Pick(gather, own[::-1]))
    return found


def _takes_points(gather: Instruction) -> bool:
    """Does it take one place on some axes, and the whole of the others?"""
    attrs, dims = gather.attrs, gather.operands[0].shape.dims
    picked = attrs["start_index_map"]
    is_whole = all(size == dims[axis] for axis, size in enumerate(attrs["slice_sizes"]) if axis not in picked)
    is_plain = not attrs["operand_batching_dims"] and sorted(picked) == sorted(attrs["collapsed_slice_dims"])
    return bool(picked) and is_whole and is_plain


def _picked_axes(gather: Instruction, dot: Instruction) -> list[list[int]]:
    """Those of each factor."""
    return [
        [own for own, place in places.items() if place in gather.attrs["start_index_map"]] for places in dot_axes(dot)
    ]


def _pays(gather: Instruction, dot: Instruction) -> bool:
    counts = list(map(len, _picked_axes(gather, dot)))
    is_free = min(gather.attrs["start_index_map"]) >= len(dot.attrs["lhs_batch_dims"])
    return is_free and max(counts) == 1 and cost.picks_first(gather.shape.size, dot.shape.size, all(counts))


class _Rewriter(Copier[_Pick]):
    def rewrite(self, found: Sequence[_Pick]) -> None:
        picks, skipped = {each.gather: each for each in found}, {value for each in found for value in each.own}
        for instruction in self._old.instructions:
            if instruction in picks:
                self._new[instruction] = self._pick(*picks[instruction])
            elif instruction not in skipped:
                self._copy(instruction)

    def _pick(self, gather: Instruction, own: list[Instruction]) -> Instruction:
        graph, indices = self._graph, self._new[gather.operands[1]]
        parts: dict[Instruction, Instruction] = {}
        for value in own:
            graph.origin = value
            if value.opcode == "dot":
                parts[value] = self._multiply(gather, value).node
                continue
            operands = (
                parts.get(x) or graph.op("gather", self._new[x], indices, **gather.attrs) for x in value.operands
            )
            parts[value] = graph.op(
                value.opcode, *operands, shape=Shape(value.shape.dtype, gather.shape.dims), **value.attrs
            )
        return parts[gather.operands[0]]

    def _multiply(self, gather: Instruction, dot: Instruction) -> Tensor:
        """A factor's picked axis becomes that of the points. If both have one, it is one more axis of the batch."""
        picked, offsets = gather.attrs["start_index_map"], gather.attrs["offset_dims"]
        points = [size for axis, size in enumerate(gather.shape.dims) if axis not in offsets]
        indices = Tensor(self._graph, self._new[gather.operands[1]])
        if (vector_axis := gather.attrs["index_vector_dim"]) < indices.rank:
            indices = indices.move(vector_axis, indices.rank - 1)
        indices = indices.reshape(math.prod(points), len(picked))
        factors, attrs, axes = [], dict(dot.attrs), _picked_axes(gather, dot)
        for side, x, own, places in zip(("lhs", "rhs"), dot.operands, axes, dot_axes(dot)):
            factor = Tensor(self._graph, self._new[x])
            for axis in own:
                column = picked.index(places[axis])
                factor = factor.move(axis, 0).take(indices.slice(1, column, column + 1).reshape(-1)).move(0, axis)
            if all(axes):
                attrs[f"{side}_batch_dims"] = (*own, *attrs[f"{side}_batch_dims"])
            factors.append(factor)
        rest = [size for axis, size in enumerate(dot.shape.dims) if axis not in picked]
        place = 0 if all(axes) else picked[0]
        shape = Shape(dot.shape.dtype, [*rest[:place], indices.dims[0], *rest[place:]])
        product = factors[0].apply("dot", factors[1], shape=shape, **attrs).move(place, 0).reshape(*points, *rest)
        order = [axis for axis in range(product.rank) if axis not in offsets] + list(offsets)
        return product.transpose(*map(order.index, range(product.rank)))
