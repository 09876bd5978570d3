"""Lets a product write its result straight into the middle of a padded array.

The pad's loop then runs over its operand, as an epilogue's must, and the border is filled apart.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import POINTWISE
from fusewright.ir.graph.queries import splat
from fusewright.ir.kernel.ir import Buffer
from fusewright.passes.cost import fusion as cost


def follows_product(op: Instruction, buffers: Mapping[Instruction, Buffer]) -> bool:
    """Is it a pad that only adds a constant border to what is made, element by element, from a product?"""
    if op.opcode != "pad" or splat(op.operands[1]) is None:
        return False
    padding, x = op.attrs["padding"], op.operands[0]
    if any(min(low, high) < 0 or interior for low, high, interior in padding):
        return False
    first = next((axis for axis, dim in enumerate(padding) if any(dim)), 0)
    if not cost.fills_border_apart(math.prod(x.shape.dims[:first]), x.shape.size):
        return False
    pending, seen = [x], {x}
    while pending:
        value = pending.pop()
        if value.opcode in ("dot", "convolution"):
            return True
        if value.opcode == "reshape" or (value.opcode in POINTWISE and value not in buffers):
            pending += [operand for operand in value.operands if operand not in seen]
            seen.update(value.operands)
    return False


def border_boxes(pad: Instruction) -> list[list[range]]:
    """Between them they hold each position of the border once."""
    box, boxes = [range(size) for size in pad.shape.dims], []
    for axis, (low, high, _) in enumerate(pad.attrs["padding"]):
        whole = box[axis]
        for side in (whole[:low], whole[len(whole) - high :]):
            if side:
                boxes.append([*box[:axis], side, *box[axis + 1 :]])
        box[axis] = whole[low : len(whole) - high]
    return boxes
