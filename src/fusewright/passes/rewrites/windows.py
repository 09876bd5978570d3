"""Windows. What is left is a running total, or a window that lies wholly inside its operand."""

from __future__ import annotations

import math

from fusewright.ir.graph.attributes import PadDim
from fusewright.ir.graph.combiners import scan_axis
from fusewright.ir.graph.dtypes import PRED, S32, S64
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.shapes import Shape
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule


@rule("reduce-window")
def pad_before_windows(graph: Graph, op: Instruction) -> Tree | None:
    window = op.attrs["window"]
    padding = tuple(PadDim(dim.low, dim.high, dim.base_dilation - 1) for dim in window)
    if not any(any(dim) for dim in padding) or scan_axis(op):
        return None
    count = len(op.operands) // 2
    inits = op.operands[count:]
    padded = [graph.op("pad", x, init, padding=padding) for x, init in zip(op.operands, inits)]
    bare = tuple(dim._replace(low=0, high=0, base_dilation=1) for dim in window)
    return graph.emit("reduce-window", op.shape, [*padded, *inits], {**op.attrs, "window": bare})


@rule("select-and-scatter")
def select_then_scatter(graph: Graph, op: Instruction) -> Tree | None:
    """Find the offset of each window's chosen element, where -1 is padding, and scatter the source there."""
    x, source, init = op.operands
    dtype, offset_type = x.shape.dtype, S32 if x.shape.size < 2**31 else S64

    def keep_chosen(inner: Graph, a: Instruction, at: Instruction, b: Instruction, bt: Instruction) -> Tree:
        zero = inner.constant(offset_type, 0)
        chosen = inner.op("map", a, b, shape=Shape(PRED), to_apply=op.attrs["select"])
        first = inner.op("and", inner.op("compare", at, zero, direction="GE"), chosen)
        first = inner.op("or", first, inner.op("compare", bt, zero, direction="LT"))
        return inner.op("select", first, a, b), inner.op("select", first, at, bt)

    offsets = graph.reshape(graph.iota(offset_type, [x.shape.size], 0), x.shape.dims)
    combiner = graph.scalar_function([dtype, offset_type] * 2, keep_chosen)
    inits = graph.constant(dtype, 1), graph.constant(offset_type, -1)
    _, targets = graph.make("reduce-window", x, offsets, *inits, window=op.attrs["window"], to_apply=combiner)
    flat = graph.op(
        "scatter",
        graph.broadcast(init, [math.prod(op.shape.dims)], ()),
        targets,
        source,
        update_window_dims=(),
        inserted_window_dims=(0,),
        scatter_dims_to_operand_dims=(0,),
        index_vector_dim=source.shape.rank,
        to_apply=op.attrs["scatter"],
    )
    return graph.reshape(flat, op.shape.dims)
