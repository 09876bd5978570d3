"""The factors of dots and convolutions keep their own types, and are summed in the result's."""

from __future__ import annotations

from fusewright.ir.graph.dtypes import F32, DType
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import depth_of
from fusewright.ir.graph.shapes import Shape
from fusewright.passes.cost import contractions as cost
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule


@rule("dot", "convolution")
def sum_in_the_widest_type(graph: Graph, op: Instruction) -> Tree | None:
    """A narrow result rounds once. A factor is converted only if that may change its value, or is quicker."""
    result = op.shape.dtype
    working = F32 if result.is_float and result.bits < 32 else result
    for x in op.operands:
        if x.shape.dtype.kind is working.kind and x.shape.dtype.bits > working.bits:
            working = x.shape.dtype
    operands = tuple(_factor(graph, op, n, working) for n in range(2))
    if working is result and operands == op.operands:
        return None
    return graph.convert(graph.op(op.opcode, *operands, shape=Shape(working, op.shape.dims), **op.attrs), result)


def _factor(graph: Graph, op: Instruction, n: int, working: DType) -> Instruction:
    x = narrow = op.operands[n]
    while narrow.opcode == "convert" and _widens(narrow.operands[0].shape.dtype, narrow.shape.dtype):
        narrow = narrow.operands[0]
    dtype = narrow.shape.dtype
    if not _widens(dtype, working):
        return graph.convert(x, working)
    products = op.shape.size * depth_of(op)
    factor = cost.NarrowFactor(
        size=x.shape.size,
        uses=products // x.shape.size,
        other_uses=products // op.operands[1 - n].shape.size,
        is_invariant=graph.is_invariant(narrow),
        is_windowed=op.opcode == "convolution" and (n == 0 or op.attrs["feature_group_count"] > 1),
        is_across=n == 0,
        dtype=dtype,
    )
    return graph.convert(x, working) if cost.widens_first(graph.target, factor) else narrow


def _widens(narrow: DType, wide: DType) -> bool:
    """Is every value of the one a value of the other?"""
    if narrow.is_float:
        return wide.is_float and narrow.bits < 32 <= wide.bits
    return narrow.is_integer and wide.is_integer and narrow.bits < wide.bits and wide.is_signed >= narrow.is_signed
