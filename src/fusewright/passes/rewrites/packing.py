"""Packs weights that are known beforehand into panels, in the order in which a schedule's tiles read them.

Packing is spelt with ordinary ops, so folding packs a constant once, hoisting a loop's weights, and `fixed` those that
come with every call.
"""

from __future__ import annotations

import math

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor, tensors
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import contractions as cost
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule


@rule("dot", optional=True)
def sum_terms_as_stored(graph: Graph, dot: Instruction) -> Tree | None:
    """Follow the larger factor's memory. An einsum lists the axes that it sums in the order of their letters."""
    (x, y), sides = dot.operands, ("lhs_contracting_dims", "rhs_contracting_dims")
    pairs = list(zip(*(dot.attrs[side] for side in sides)))
    ordered = sorted(pairs, key=lambda pair: pair[1] if y.shape.size > x.shape.size else pair[0])
    if ordered == pairs:
        return None
    return graph.op("dot", x, y, shape=dot.shape, **{**dot.attrs, **dict(zip(sides, zip(*ordered)))})


@rule("dot", optional=True)
def lay_few_columns_along(graph: Graph, dot: Instruction) -> Tree | None:
    """Then the terms of both factors lie side by side, and can be the lanes. Placement stores such a transpose."""
    x, y = tensors(graph, dot.operands)
    attrs = dot.attrs
    is_plain = y.rank == 2 and (attrs["lhs_contracting_dims"], attrs["rhs_contracting_dims"]) == ((x.rank - 1,), (0,))
    if not is_plain or attrs["lhs_batch_dims"] or not isinstance(graph.target, CpuTarget):
        return None
    sizes = y.dtype.itemsize, math.prod(x.dims[:-1]), *y.dims
    if x.node.opcode == "transpose" or not cost.sums_along_lanes(graph.target, *sizes):
        return None
    return x.apply("dot", y.transposed_matrices(), shape=dot.shape, **{**attrs, "rhs_contracting_dims": (1,)}).node


@rule("dot", optional=True)
def lay_terms_along(graph: Graph, dot: Instruction) -> Tree | None:
    """As in the gradient of a large weight. Placement stores this transpose too."""
    (x, y), summed = tensors(graph, dot.operands), dot.attrs["lhs_contracting_dims"]
    if x.rank - 1 in summed or dot.attrs["lhs_batch_dims"] or not isinstance(graph.target, CpuTarget):
        return None
    if not summed or not cost.transposes_first(dot):
        return None
    turned = x.transpose(*(axis for axis in range(x.rank) if axis not in summed), *summed)
    attrs = {**dot.attrs, "lhs_contracting_dims": tuple(range(x.rank - len(summed), x.rank))}
    return turned.apply("dot", y, shape=dot.shape, **attrs).node


@rule("convolution", optional=True)
def lay_few_features_along(graph: Graph, convolution: Instruction) -> Tree | None:
    """The same for the last layer of a network, which makes an image."""
    (x, kernel), labels = tensors(graph, convolution.operands), convolution.attrs["dim_labels"]
    if convolution.attrs["in_panels"] or not isinstance(graph.target, CpuTarget) or labels.kernel_output == 0:
        return None
    inputs, outputs = kernel.dims[labels.kernel_input], kernel.dims[labels.kernel_output]
    are_terms_near = labels.input_feature == x.rank - 1 and inputs == x.dims[-1]
    sizes = kernel.dtype.itemsize, convolution.shape.size // outputs, inputs, outputs
    if not are_terms_near or not cost.sums_along_lanes(graph.target, *sizes):
        return None
    turned = kernel.transpose(labels.kernel_output, *labels.kernel_spatial, labels.kernel_input)
    labels = labels._replace(kernel_output=0, kernel_spatial=tuple(range(1, x.rank - 1)), kernel_input=x.rank - 1)
    return x.apply("convolution", turned, shape=convolution.shape, **{**convolution.attrs, "dim_labels": labels}).node


@rule("dot", optional=True)
def pack_known_factor(graph: Graph, dot: Instruction) -> Tree | None:
    if not dot.shape.rank or dot.attrs["lhs_batch_dims"]:
        return None
    side = "rhs" if dot.operands[1].shape.rank > len(dot.attrs["rhs_contracting_dims"]) else "lhs"
    other, weights = tensors(graph, dot.operands[:: 1 if side == "rhs" else -1])
    summed = dot.attrs[f"{side}_contracting_dims"]
    if not (packed := _packed(graph, dot, weights, summed)):
        return None
    attrs = {**dot.attrs, f"{side}_contracting_dims": tuple(range(1, packed.rank - 1))}
    outer = dot.shape.dims[: other.rank - len(summed)]
    first, second = (other, packed) if side == "rhs" else (packed, other)
    shape = Shape(dot.shape.dtype, (*outer, packed.dims[0], packed.dims[-1]))
    return _without_padding(first.apply("dot", second, shape=shape, **attrs).reshape(*outer, -1), dot)


@rule("convolution", optional=True)
def pack_known_kernel(graph: Graph, convolution: Instruction) -> Tree | None:
    attrs, labels, rank = convolution.attrs, convolution.attrs["dim_labels"], convolution.shape.rank
    is_grouped = attrs["feature_group_count"] * attrs["batch_group_count"] > 1
    if attrs["in_panels"] or is_grouped or labels.output_feature != rank - 1:
        return None
    x, kernel = tensors(graph, convolution.operands)
    if not (packed := _packed(graph, convolution, kernel, (*labels.kernel_spatial, labels.kernel_input))):
        return None
    labels = labels._replace(kernel_spatial=tuple(range(rank - 2)), kernel_input=rank - 2, kernel_output=rank - 1)
    shape = Shape(convolution.shape.dtype, (*convolution.shape.dims[:-1], packed.dims[0] * packed.dims[-1]))
    attrs = {**attrs, "dim_labels": labels, "in_panels": True}
    return _without_padding(x.apply("convolution", packed, shape=shape, **attrs), convolution)


def _packed(graph: Graph, product: Instruction, weights: Tensor, summed: tuple[int, ...]) -> Tensor | None:
    """As [panel, terms..., column], if that pays."""
    if weights.node.opcode == "broadcast" or not graph.is_known(weights.node):
        return None
    free = [axis for axis in range(weights.rank) if axis not in summed]
    terms, columns = [weights.dims[axis] for axis in summed], math.prod(weights.dims[axis] for axis in free)
    dtype, is_near = product.shape.dtype, weights.rank - 1 in free
    rows = product.shape.size // columns if weights.dtype is dtype else 1  # a narrow one is packed as it widens
    if rows == 1 and free[1:] and cost.sums_row_by_row(math.prod(terms), weights.dims[free[-1]]):
        return None
    is_free = weights.node.opcode == "constant" or weights.node in graph.fixed
    width = cost.panel_width(graph.target, dtype.itemsize, rows, math.prod(terms), columns, is_near, is_free)
    if not width or (is_near and weights.dims[-1] == width):
        return None
    last, matrix = len(terms), weights.transpose(*summed, *free).reshape(*terms, columns)
    return matrix.pad(last, 0, -columns % width).reshape(*terms, -1, width).move(last, 0)


def _without_padding(result: Tensor, product: Instruction) -> Instruction:
    columns = product.shape.size // math.prod(result.dims[:-1])
    return result.slice(result.rank - 1, 0, columns).reshape(*product.shape.dims).node
