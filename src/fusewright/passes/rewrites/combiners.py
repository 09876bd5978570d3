"""Ops whose combiner or comparator is more than a kernel can compute in place: it branches, loops or holds arrays.

Branches become selects. For anything else the op becomes a loop that calls the computation one element at a time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fusewright.ir.graph.attributes import PadDim
from fusewright.ir.graph.dtypes import S64
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.traits import (
    CHOOSERS,
    POINTWISE,
    VIEWS,
)
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor, constant, index_type, iota, tensors
from fusewright.passes.rewrites.graph import Graph, Tree, nest
from fusewright.passes.rewrites.repetition import call, repeat, replay
from fusewright.passes.rewrites.rules import rule

_IN_PLACE = POINTWISE | VIEWS | CHOOSERS | {"parameter", "tuple"}


@rule("map", "reduce", "reduce-window", "scatter", "sort")
def call_for_each_element(graph: Graph, op: Instruction) -> Tree | None:
    function: Computation = op.attrs["to_apply"]
    if all(map(_is_in_place, function.instructions)):
        return None
    if _only_branches(function):
        dtypes = [parameter.shape.dtype for parameter in function.parameters]
        selects = graph.scalar_function(dtypes, lambda inner, *args: replay(inner, function, args, speculate=True))
        return graph.emit(op.opcode, op.shape, op.operands, {**op.attrs, "to_apply": selects})
    results = _LOOPS[op.opcode](graph, op, function, tensors(graph, op.operands))
    return nest(op.shape, (x.reshape(*shape.dims).node for x, shape in zip(results, op.shape.leaves())))


def _is_in_place(op: Instruction) -> bool:
    return op.opcode in _IN_PLACE and not (op.opcode == "constant" and op.shape.dims)


def _only_branches(function: Computation) -> bool:
    return all(
        all(map(_only_branches, op.called()))
        if op.opcode == "conditional"
        else _is_in_place(op) or op.opcode == "get-tuple-element"
        for op in function.instructions
    )


def _blank(graph: Graph, op: Instruction) -> list[Tensor]:
    return tensors(graph, (graph.full(Shape(shape.dtype, [shape.size]), 0) for shape in op.shape.leaves()))


def _map(graph: Graph, op: Instruction, function: Computation, operands: list[Tensor]) -> list[Tensor]:
    def step(index: Tensor, output: Tensor) -> list[Tensor]:
        return [output.put(0, index, *call(graph, function, [x.reshape(-1).at(0, index) for x in operands]))]

    return repeat(graph, op.shape.size, _blank(graph, op), step)


def _fold_rows(graph: Graph, op: Instruction, rows: Sequence[Tensor], inits: Sequence[Tensor]) -> list[Tensor]:
    points, length = rows[0].dims

    def fold(point: Tensor, *outputs: Tensor) -> list[Tensor]:
        def step(index: Tensor, *totals: Tensor) -> list[Tensor]:
            return call(graph, op.attrs["to_apply"], [*totals, *(x.at(0, point).at(0, index) for x in rows)])

        return [output.put(0, point, total) for output, total in zip(outputs, repeat(graph, length, inits, step))]

    return repeat(graph, points, _blank(graph, op), fold)


def _reduce(graph: Graph, op: Instruction, function: Computation, operands: list[Tensor]) -> list[Tensor]:
    count, reduced = len(operands) // 2, sorted(op.attrs["dimensions"])
    kept = [axis for axis in range(operands[0].rank) if axis not in reduced]
    rows = [x.transpose(*kept, *reduced).reshape(next(op.shape.leaves()).size, -1) for x in operands[:count]]
    return _fold_rows(graph, op, rows, operands[count:])


def _reduce_window(graph: Graph, op: Instruction, function: Computation, operands: list[Tensor]) -> list[Tensor]:
    window, inits, result = op.attrs["window"], operands[len(operands) // 2 :], next(op.shape.leaves())
    padding = tuple(PadDim(dim.low, dim.high, dim.base_dilation - 1) for dim in window)
    padded = [x.apply("pad", init, padding=padding) for x, init in zip(operands, inits)]
    dims = [*result.dims, *(dim.size for dim in window)]
    offsets = constant(graph, S64, 0)
    for axis, (dim, size) in enumerate(zip(window, padded[0].dims)):
        start, tap = iota(graph, S64, dims, axis), iota(graph, S64, dims, result.rank + axis)
        offsets = offsets * size + start * dim.stride + tap * dim.window_dilation
    return _fold_rows(graph, op, [x.reshape(-1).take(offsets.reshape(result.size, -1)) for x in padded], inits)


def _scatter(graph: Graph, op: Instruction, function: Computation, operands: list[Tensor]) -> list[Tensor]:
    count = len(operands) // 2
    windows = op.attrs["update_window_dims"]
    order = [*(axis for axis in range(operands[-1].rank) if axis not in windows), *windows]
    updates = [x.transpose(*order) for x in operands[count + 1 :]]
    targets = _scatter_targets(op, operands[count], updates[0].dims).reshape(-1)

    def step(index: Tensor, *outputs: Tensor) -> list[Tensor]:
        target = targets.at(0, index)
        old = [output.at(0, target) for output in outputs]
        new = call(graph, function, [*old, *(x.reshape(-1).at(0, index) for x in updates)])
        return [output.put(0, target, (target < 0).select(a, b)) for output, a, b in zip(outputs, old, new)]

    return repeat(graph, targets.dims[0], [x.reshape(-1) for x in operands[:count]], step)


def _scatter_targets(op: Instruction, indices: Tensor, dims: tuple[int, ...]) -> Tensor:
    """The offset that each update goes to, or -1. The updates have their window's axes last."""
    attrs, maker, whole = op.attrs, indices.maker, op.operands[0].shape.dims
    vector_axis, batch = attrs["index_vector_dim"], len(dims) - len(attrs["update_window_dims"])
    vectors = indices.move(vector_axis, 0) if vector_axis < indices.rank else indices.reshape(1, *indices.dims)
    dropped = (*attrs["inserted_window_dims"], *attrs["input_batching_dims"])
    window_axes = dict(zip((axis for axis in range(len(whole)) if axis not in dropped), range(batch, len(dims))))
    pairs = zip(attrs["input_batching_dims"], attrs["scatter_indices_batching_dims"])
    sources = window_axes | {axis: paired - (paired > vector_axis) for axis, paired in pairs}
    offsets = constant(maker, S64, 0).spread(dims)
    inside = offsets.equal(0)
    for axis, source in sources.items():
        offsets += iota(maker, S64, dims, source) * math.prod(whole[axis + 1 :])
    for n, axis in enumerate(attrs["scatter_dims_to_operand_dims"]):
        start = vectors.slice(0, n, n + 1).reshape(*dims[:batch]).convert(S64).spread(dims, range(batch))
        inside &= (start >= 0) & (start <= whole[axis] - (dims[window_axes[axis]] if axis in window_axes else 1))
        offsets += start * math.prod(whole[axis + 1 :])
    return inside.select(offsets, -1)


def _sort(graph: Graph, op: Instruction, function: Computation, operands: list[Tensor]) -> list[Tensor]:
    """A bitonic network whose comparisons all point one way, so that any length will do. It orders offsets."""
    (axis,), dims = op.attrs["dimensions"], operands[0].dims
    length, size = dims[axis], math.prod(dims)
    levels = range((length - 1).bit_length())
    masks = [mask for level in levels for mask in ((2 << level) - 1, *(1 << bit for bit in reversed(range(level))))]
    moved = [x.move(axis, len(dims) - 1) for x in operands]
    flat = [x.reshape(-1) for x in moved]
    offsets = iota(graph, index_type(2 * size), [size])

    def precedes(first: Tensor, second: Tensor) -> Tensor:
        key, *rest = (x.take(side) for x in flat for side in (first, second))
        return key.apply("map", *rest, to_apply=function)

    def exchange(stage: Tensor, order: Tensor) -> list[Tensor]:
        column = offsets % length
        partner = column ^ offsets.like(masks).at(0, stage)
        other = order.take(offsets + (partner < length).select(partner - column, 0))
        earlier, later = order.op("minimum", other), order.op("maximum", other)
        return [(precedes(later, earlier) ^ (column < partner)).select(earlier, later)]

    (order,) = repeat(graph, len(masks), [offsets], exchange)
    return [x.take(order).reshape(*moved[0].dims).move(len(dims) - 1, axis) for x in flat]


_LOOPS = {"map": _map, "reduce": _reduce, "reduce-window": _reduce_window, "scatter": _scatter, "sort": _sort}
