"""The factors of dots and convolutions. They keep their own types, and the result's is the one that they are summed in.

Packing is spelt with ordinary ops here, so a constant is packed by folding, and a loop's weights by hoisting.
"""

from __future__ import annotations

import math

from fusewright.ir.graph.dtypes import F32, DType
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor, tensors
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
    products = op.shape.size * _depth(op)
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


def _depth(op: Instruction) -> int:
    if op.opcode == "dot":
        return math.prod(op.operands[0].shape.dims[axis] for axis in op.attrs["lhs_contracting_dims"])
    kernel = op.operands[1].shape
    return kernel.size // int(kernel.dims[op.attrs["dim_labels"].kernel_output])


@rule("dot", optional=True)
def pack_known_factor(graph: Graph, dot: Instruction) -> Tree | None:
    """As [panel, terms..., column], which is the order in which a schedule's tiles read the factor."""
    if not dot.shape.rank or dot.attrs["lhs_batch_dims"]:
        return None
    side = "rhs" if dot.operands[1].shape.rank > len(dot.attrs["rhs_contracting_dims"]) else "lhs"
    other, weights = tensors(graph, dot.operands[:: 1 if side == "rhs" else -1])
    source, summed = weights.node, dot.attrs[f"{side}_contracting_dims"]
    if source.opcode == "broadcast" or not (source.opcode == "constant" or graph.is_invariant(source)):
        return None
    free = [axis for axis in range(weights.rank) if axis not in summed]
    terms, columns = [weights.dims[axis] for axis in summed], math.prod(weights.dims[axis] for axis in free)
    rows = dot.shape.size // columns if weights.dtype is dot.shape.dtype else 1  # a narrow one is packed as it widens
    is_near = weights.rank - 1 in free
    width = cost.panel_width(graph.target, dot.shape.dtype.itemsize, rows, math.prod(terms), columns, is_near)
    if not width or (is_near and weights.dims[-1] == width):
        return None
    packed = _in_panels(weights.transpose(*summed, *free).reshape(*terms, columns), width)
    attrs = {**dot.attrs, f"{side}_contracting_dims": tuple(range(1, packed.rank - 1))}
    outer = dot.shape.dims[: -len(free)]
    first, second = (other, packed) if side == "rhs" else (packed, other)
    product = first.apply("dot", second, shape=Shape(dot.shape.dtype, (*outer, packed.dims[0], width)), **attrs)
    return product.reshape(*outer, -1).slice(len(outer), 0, columns).reshape(*dot.shape.dims).node


def _in_panels(weights: Tensor, width: int) -> Tensor:
    last = weights.rank - 1
    return weights.pad(last, 0, -weights.dims[last] % width).reshape(*weights.dims[:last], -1, width).move(last, 0)
