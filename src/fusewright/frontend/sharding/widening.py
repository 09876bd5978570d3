"""One op for all the devices at once, on stacks that have the devices along a new first axis.

For a plain chain of products this beats a call for each device: the weights are packed once and not by each, and the
sum of the devices' gradients is one product, with no partial one stored. It is then the work of a single device.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.frontend.sharding.flat import Flat, Holds, Node
from fusewright.ir.graph.attributes import SliceDim
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import ELEMENTWISE
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor

_ALONG_AXES = ("broadcast", "concatenate", "reduce", "reverse", "transpose")
_BETTER_ALONE = ("conditional", "convolution", "while")


def is_chain_of_products(flat: Flat) -> bool:
    opcodes = {node.op.opcode for node in flat.nodes if node.is_inside and Holds.MEETING not in node.holds}
    return "dot" in opcodes and opcodes.isdisjoint(_BETTER_ALONE)


def widened(node: Node, operands: Sequence[Tensor], count: int) -> Tensor | None:
    """None if there is no rule for it. An operand that all devices share has no new axis."""
    op, attrs = node.op, dict(node.op.attrs)
    if not op.shape.is_array or not all(leaf.shape.is_array for leaf in node.inputs):
        return None
    is_stacked = [x.rank > leaf.shape.rank for x, leaf in zip(operands, node.inputs)]
    if op.opcode == "dot":
        return _product(op, operands, is_stacked)

    def stacked(x: Tensor, has_axis: bool, dims: Sequence[int]) -> Tensor:
        axes = [0] * has_axis + list(range(1, x.rank + 1 - has_axis))
        return x if x.dims == (count, *dims) and has_axis else x.spread((count, *dims), axes)

    if op.opcode in ELEMENTWISE:
        operands = [stacked(x, has_axis, op.shape.dims) for x, has_axis in zip(operands, is_stacked)]
    elif op.opcode == "concatenate":
        operands = [stacked(x, each, leaf.shape.dims) for x, each, leaf in zip(operands, is_stacked, node.inputs)]
    elif op.opcode == "slice":
        attrs["slice"] = (SliceDim(0, count), *attrs["slice"])
    elif op.opcode not in (*_ALONG_AXES, "reshape") or any(is_stacked[1:]):
        return None
    if op.opcode in _ALONG_AXES:
        attrs["dimensions"] = (0,) * (op.opcode in ("broadcast", "transpose")) + _shifted(attrs["dimensions"])
    return operands[0].apply(op.opcode, *operands[1:], shape=Shape(op.shape.dtype, (count, *op.shape.dims)), **attrs)


def _product(dot: Instruction, factors: Sequence[Tensor], is_stacked: Sequence[bool]) -> Tensor:
    attrs, (left, right) = dict(dot.attrs), factors
    batch = len(attrs["lhs_batch_dims"])
    for side in (side for side, has_axis in zip(("lhs", "rhs"), is_stacked) if has_axis):
        attrs[f"{side}_batch_dims"] = (0,) * all(is_stacked) + _shifted(attrs[f"{side}_batch_dims"])
        attrs[f"{side}_contracting_dims"] = _shifted(attrs[f"{side}_contracting_dims"])
    axis = 0 if all(is_stacked) else batch if is_stacked[0] else left.rank - len(attrs["lhs_contracting_dims"])
    dims = list(dot.shape.dims)
    dims.insert(axis, (left if is_stacked[0] else right).dims[0])
    product = left.apply("dot", right, shape=Shape(dot.shape.dtype, dims), **attrs)
    return product.move(axis, 0) if axis else product


def summed_in_product(stack: Tensor) -> Tensor | None:
    """The sum along the first axis, if that is a batch axis of a product, which can then contract it too."""
    op, attrs = stack.node, dict(stack.node.attrs)
    if op.opcode == "transpose" and attrs["dimensions"][0] == 0:
        total = summed_in_product(Tensor(stack.maker, op.operands[0]))
        return None if total is None else total.transpose(*(axis - 1 for axis in attrs["dimensions"][1:]))
    if op.opcode != "dot" or not attrs["lhs_batch_dims"]:
        return None
    for side in ("lhs", "rhs"):
        first, *rest = attrs[f"{side}_batch_dims"]
        attrs[f"{side}_batch_dims"] = tuple(rest)
        attrs[f"{side}_contracting_dims"] = (first, *attrs[f"{side}_contracting_dims"])
    left, right = (Tensor(stack.maker, x) for x in op.operands)
    return left.apply("dot", right, shape=Shape(stack.dtype, stack.dims[1:]), **attrs)


def _shifted(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)
