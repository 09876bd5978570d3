"""Dots, convolutions and sums. What is left is real, and has no padding."""

from __future__ import annotations

from fusewright.ir.graph.attributes import PadDim
from fusewright.ir.graph.combiners import plain_opcode
from fusewright.ir.graph.dtypes import F32, DType
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import POINTWISE
from fusewright.ir.graph.queries import splat
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import index_type
from fusewright.passes.cost import fusion as cost
from fusewright.passes.cost import rewrites as rewrite_cost
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule


def _is_narrow(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits < 32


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
    (x,) = transpose.operands
    dot = x.operands[0] if x.opcode == "convert" else x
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
    swapped = graph.convert(graph.op("dot", *dot.operands[::-1], shape=shape, **attrs), x.shape.dtype)
    return graph.transpose(swapped, map(axes.index, order))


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
def sum_only_the_diagonal(graph: Graph, reduce: Instruction) -> Tree | None:
    """JAX spells a trace as the sum of a whole matrix, with zeros elsewhere."""
    x, init, summed = reduce.operands[0], reduce.operands[-1], reduce.attrs["dimensions"]
    if x.opcode != "select" or not (axes := _diagonal_axes(x.operands[0])):
        return None
    dims, zeros = x.shape.dims, (splat(x.operands[2]), splat(init))
    kept, dropped = sorted(axes, key=lambda axis: (axis in summed, dims[axis]))
    is_sum = plain_opcode(reduce.attrs["to_apply"]) == "add" and all(
        z is not None and not any(z.tobytes()) for z in zeros
    )
    if not is_sum or dropped not in summed or not rewrite_cost.SHORTEST_DIAGONAL <= dims[kept] <= dims[dropped]:
        return None
    others = [axis for axis in range(len(dims)) if axis != dropped]
    diagonal = graph.op(
        "gather",
        x.operands[1],
        graph.iota(index_type(dims[kept]), [dims[kept], 2], 0),
        offset_dims=tuple(n for n, axis in enumerate(others) if axis != kept),
        collapsed_slice_dims=tuple(sorted(axes)),
        start_index_map=tuple(sorted(axes)),
        index_vector_dim=1,
        slice_sizes=tuple(1 if axis in axes else size for axis, size in enumerate(dims)),
    )
    rest = tuple(others.index(axis) for axis in summed if axis != dropped)
    return graph.op("reduce", diagonal, init, **{**reduce.attrs, "dimensions": rest})


def _diagonal_axes(mask: Instruction) -> list[int] | None:
    """The two whose positions it tests for equality."""
    test = mask.operands[0] if mask.opcode == "broadcast" else mask
    if test.opcode != "compare" or test.attrs["direction"] != "EQ":
        return None
    if not all(x.opcode == "iota" and x.shape.dtype.is_integer and x.shape.dtype.bits >= 32 for x in test.operands):
        return None
    axes = [x.attrs["iota_dimension"] for x in test.operands]
    places = axes if test is mask else [mask.attrs["dimensions"][axis] for axis in axes]
    is_whole = all(test.shape.dims[axis] == mask.shape.dims[place] for axis, place in zip(axes, places))
    return places if is_whole and axes[0] != axes[1] else None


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
            if not _follows_rows(x, len(axes)):  # only in that kernel do whole tiles go without masks
                return None
            matrix = graph.reshape(x, [terms, reduce.shape.size])
            x = graph.op("pad", matrix, init, padding=(PadDim(0, missing), PadDim(0, 0)))
        by_blocks = graph.reshape(x, [(terms + missing) // height, height, *reduce.shape.dims])
        partial = graph.op("reduce", by_blocks, init, dimensions=(1,), to_apply=combiner)
    else:
        return None
    return graph.op("reduce", partial, init, dimensions=(0,), to_apply=combiner)


def _follows_rows(x: Instruction, rank: int) -> bool:
    """Is it made, element by element, from a total of each row? The first `rank` axes count the rows."""
    pending, seen = [x], {x}
    while pending and len(seen) < cost.STAGE_INSTRUCTIONS:
        value = pending.pop()
        if value.opcode == "reduce" and value.shape.dims == x.shape.dims[:rank]:
            return True
        if value.opcode in POINTWISE or value.opcode in ("broadcast", "reshape"):
            pending += [operand for operand in value.operands if operand not in seen]
            seen.update(value.operands)
    return False
