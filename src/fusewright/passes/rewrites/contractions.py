"""Dots, convolutions and sums. What is left has operands of its own real type, and no padding."""

from __future__ import annotations

from fusewright.ir.graph.attributes import PadDim
from fusewright.ir.graph.combiners import plain_opcode
from fusewright.ir.graph.dtypes import F32, DType
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import POINTWISE
from fusewright.ir.graph.queries import splat
from fusewright.ir.graph.shapes import Shape
from fusewright.passes.cost import fusion as cost
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule

_LARGE_ELEMENTS = 1 << 18


def _is_narrow(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits < 32


@rule("dot", "convolution")
def multiply_in_one_type(graph: Graph, op: Instruction) -> Tree | None:
    """Operands widen before they are multiplied, and a narrow result rounds once."""
    result = op.shape.dtype
    working = F32 if _is_narrow(result) else result
    for x in op.operands:
        if x.shape.dtype.kind is working.kind and x.shape.dtype.bits > working.bits:
            working = x.shape.dtype
    if all(x.shape.dtype is working for x in (op, *op.operands)):
        return None
    operands = [x if x.shape.dtype is working else graph.convert(x, working) for x in op.operands]
    wide = graph.op(op.opcode, *operands, shape=Shape(working, op.shape.dims), **op.attrs)
    return wide if working is result else graph.convert(wide, result)


@rule("dot", "convolution")
def multiply_complex_by_parts(graph: Graph, op: Instruction) -> Tree | None:
    if not op.shape.dtype.is_complex:
        return None
    (a, b), (c, d) = ((graph.op("real", x), graph.op("imag", x)) for x in op.operands)
    shape = Shape(op.shape.dtype.real, op.shape.dims)
    ac, bd, ad, bc = (graph.op(op.opcode, *pair, shape=shape, **op.attrs) for pair in ((a, c), (b, d), (a, d), (b, c)))
    return graph.op("complex", graph.op("subtract", ac, bd), graph.op("add", ad, bc))


@rule("convolution")
def pad_before_convolving(graph: Graph, convolution: Instruction) -> Tree | None:
    x, kernel = convolution.operands
    window = convolution.attrs["window"]
    if not any(dim.low or dim.high or dim.base_dilation > 1 for dim in window):
        return None
    padding = [PadDim(0, 0)] * x.shape.rank
    for axis, dim in zip(convolution.attrs["dim_labels"].input_spatial, window):
        padding[axis] = PadDim(dim.low, dim.high, dim.base_dilation - 1)
    padded = graph.op("pad", x, graph.constant(x.shape.dtype, 0), padding=tuple(padding))
    bare = tuple(dim._replace(low=0, high=0, base_dilation=1) for dim in window)
    return graph.emit("convolution", convolution.shape, [padded, kernel], {**convolution.attrs, "window": bare})


@rule("transpose", optional=True)
def swap_dot_operands(graph: Graph, transpose: Instruction) -> Tree | None:
    """(a b)^T is b^T a^T, which is how JAX spells the gradient of a weight, and many an einsum."""
    (dot,) = transpose.operands
    if dot.opcode != "dot":
        return None
    order, batch = transpose.attrs["dimensions"], len(dot.attrs["lhs_batch_dims"])
    split = dot.operands[0].shape.rank - len(dot.attrs["lhs_contracting_dims"])
    last = next((axis for axis in reversed(order) if dot.shape.dims[axis] > 1), -1)
    if not batch <= last < split:
        return None
    other_side = {"lhs": "rhs", "rhs": "lhs"}
    attrs = {key: dot.attrs[other_side.get(key[:3], key[:3]) + key[3:]] for key in dot.attrs}
    axes = [*range(batch), *range(split, dot.shape.rank), *range(batch, split)]
    shape = Shape(dot.shape.dtype, (dot.shape.dims[axis] for axis in axes))
    return graph.transpose(graph.op("dot", *dot.operands[::-1], shape=shape, **attrs), map(axes.index, order))


@rule("dot", optional=True)
def transpose_weights_once(graph: Graph, dot: Instruction) -> Tree | None:
    """A dot is quickest if the result's last axis is an operand's too. A constant or an invariant can be made so."""
    if not dot.shape.rank or dot.attrs["lhs_batch_dims"]:
        return None
    side = "rhs" if dot.operands[1].shape.rank > len(dot.attrs["rhs_contracting_dims"]) else "lhs"
    weights, summed = dot.operands[side == "rhs"], dot.attrs[f"{side}_contracting_dims"]
    if weights.shape.rank - 1 not in summed or weights.shape.size > _LARGE_ELEMENTS or dot.shape.dims[-1] < 4:
        return None
    if weights.opcode == "broadcast" or not (weights.opcode == "constant" or graph.is_invariant(weights)):
        return None
    turned = graph.transpose(weights, [*summed, *(axis for axis in range(weights.shape.rank) if axis not in summed)])
    operands = (dot.operands[0], turned) if side == "rhs" else (turned, dot.operands[1])
    return graph.emit("dot", dot.shape, operands, {**dot.attrs, f"{side}_contracting_dims": tuple(range(len(summed)))})


@rule("reduce", "reduce-window")
def sum_narrow_floats_in_f32(graph: Graph, reduce: Instruction) -> Tree | None:
    dtype = reduce.shape.dtype
    opcode = plain_opcode(reduce.attrs["to_apply"])
    if not _is_narrow(dtype) or opcode is None:
        return None
    combiner = graph.scalar_function([F32, F32], lambda inner, a, b: inner.op(opcode, a, b))
    operands = (graph.convert(x, F32) for x in reduce.operands)
    return graph.convert(graph.op(reduce.opcode, *operands, **{**reduce.attrs, "to_apply": combiner}), dtype)


@rule("reduce", optional=True)
def reduce_rows_first(graph: Graph, reduce: Instruction) -> Tree | None:
    """A row, or a block of rows, can be reduced in the kernel that works on it, while it is in cache."""
    axes, combiner = sorted(reduce.attrs["dimensions"]), reduce.attrs["to_apply"]
    x, init, opcode = reduce.operands[0], reduce.operands[-1], plain_opcode(combiner)
    can_repeat_init = opcode in ("minimum", "maximum") or (opcode == "add" and splat(init) == 0)
    if not can_repeat_init or 0 not in axes or x.shape.size < cost.CUT_ELEMENTS:
        return None
    terms, rows = x.shape.size // reduce.shape.size, x.shape.dims[0]
    has_few_results = reduce.shape.size < cost.FEW_RESULTS
    if has_few_results and cost.reduces_by_rows(rows, terms // rows):
        partial = graph.op("reduce", x, init, dimensions=tuple(axes[1:]), to_apply=combiner)
    elif not has_few_results and axes == list(range(len(axes))) and (height := cost.rows_in_a_block(terms)):
        if missing := -terms % height:
            if x.opcode not in POINTWISE:  # it has no kernel to share, which would make up for the masks
                return None
            matrix = graph.reshape(x, [terms, reduce.shape.size])
            x = graph.op("pad", matrix, init, padding=(PadDim(0, missing), PadDim(0, 0)))
        by_blocks = graph.reshape(x, [(terms + missing) // height, height, *reduce.shape.dims])
        partial = graph.op("reduce", by_blocks, init, dimensions=(1,), to_apply=combiner)
    else:
        return None
    return graph.op("reduce", partial, init, dimensions=(0,), to_apply=combiner)
