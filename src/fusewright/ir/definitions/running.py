"""An associative `scan` that only adds is a running sum, which is more accurate, and quicker, as a window."""

from __future__ import annotations

from fusewright.ir.graph.attributes import WindowDim
from fusewright.ir.graph.combiners import neutral, plain_opcode
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import only_result, result_list
from fusewright.ir.graph.tensors import Composer, tensors


def is_running_sum(op: Instruction) -> bool:
    """As JAX writes `cumsum` for a GPU."""
    if op.opcode != "scan" or not op.attrs["is_associative"] or op.attrs["num_carries"] != 1:
        return False
    step, x = op.attrs["to_apply"], op.operands[0].shape
    first, *rest = result_list(step)
    return rest == [first] and plain_opcode(only_result(step, first)) == "add" and x.size > 0 and x.dtype.bits >= 16


def running_sum(composer: Composer, op: Instruction) -> Instruction:
    (axis,), (x, start) = op.attrs["dimensions"], tensors(composer, op.operands)
    length, backwards = x.dims[axis], op.attrs["is_reverse"]
    along = WindowDim(length, high=length - 1) if backwards else WindowDim(length, low=length - 1)
    window = tuple(along if n == axis else WindowDim(1) for n in range(x.rank))
    sums = x.apply("reduce-window", x.like(neutral("add", x.dtype)), window=window, to_apply=x.combiner("add"))
    sums += start.spread(x.dims, (n for n in range(x.rank) if n != axis))
    last = 0 if backwards else length - 1
    return composer.add("tuple", sums.node, sums.slice(axis, last, last + 1).reshape(*start.dims).node, shape=op.shape)
