"""Custom calls that pick the first few elements in some order. The approximate one is exact here."""

from __future__ import annotations

from fusewright.errors import Error
from fusewright.ir.graph.config import read_config
from fusewright.ir.graph.dtypes import S32
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.tensors import Composer, Tensor, tensors


def top_k(composer: Composer, call: Instruction, operands: list[Tensor]) -> list[Tensor]:
    """What XLA's passes make of a `topk` of the largest."""
    if len(operands) != 1 or not call.shape.elements or not call.shape.elements[0].dims:
        raise Error("takes one array, and gives a tuple of values and indices")
    return tensors(composer, composer.make("topk", operands[0].node, k=call.shape.elements[0].dims[-1]))


def approximate_top_k(composer: Composer, call: Instruction, operands: list[Tensor]) -> list[Tensor]:
    arrays, comparators = operands[: len(operands) // 2], call.attrs["called_computations"]
    if not arrays or len(operands) % 2 or len(comparators) != 1:
        raise Error("takes arrays, then an initial value for each, and one comparator in called_computations")
    axis, result = read_config(call.attrs["backend_config"]).get("reduction_dim"), next(call.shape.leaves(), call.shape)
    if not isinstance(axis, int) or not 0 <= axis < min(arrays[0].rank, result.rank):
        raise Error(f"needs 'reduction_dim' in its backend_config to be an axis of {result}, but it is {axis!r}")
    (comparator,), count, last = comparators, result.dims[axis], arrays[0].rank - 1
    ordered = composer.add("sort", *(x.node for x in arrays), dimensions=(axis,), is_stable=True, to_apply=comparator)
    if len(arrays) == 1:
        return [Tensor(composer, ordered).slice(axis, 0, count)]
    root, indices = comparator.root, arrays[-1].node
    by_value = root.operands == comparator.parameters[:2] and root.attrs.get("direction") in ("LT", "GT")
    if by_value and len(arrays) == 2 and indices.shape.dtype is S32 and indices.attrs.get("iota_dimension") == axis:
        composer.instructions.remove(ordered)  # it has checked the comparator, and a full sort is not needed
        best = composer.make("topk", arrays[0].move(axis, last).node, k=count, largest=root.attrs["direction"] == "GT")
        return [x.move(last, axis) for x in tensors(composer, best)]
    return [x.slice(axis, 0, count) for x in tensors(composer, composer.elements(ordered))]
