"""Finds the pads that a CPU's windows read through, with no copy.

At each tap such a window runs along the features of one pixel, which lie in the input or else among copies of the
padding. So it computes what it would from a padded array, even zero times an infinite weight.
"""

from __future__ import annotations

from collections.abc import Mapping

from fusewright.ir.graph.attributes import WindowDim
from fusewright.ir.graph.dtypes import F32, F64
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.traits import GIVEN
from fusewright.ir.graph.queries import splat
from fusewright.passes.cost import fusion as cost


def pads_of_pixels(computation: Computation, uses: Mapping[Instruction, int]) -> dict[Instruction, None]:
    windows = (op for op in computation.instructions if op.opcode in ("convolution", "reduce-window"))
    return {pad: None for op in windows if uses[pad := op.operands[0]] == 1 and _reads_through(op, pad)}


def _reads_through(op: Instruction, pad: Instruction) -> bool:
    if pad.opcode != "pad" or pad.shape.dtype not in (F32, F64) or splat(pad.operands[1]) is None:
        return False
    outputs = op.shape.dims[op.attrs["dim_labels"].output_feature] if op.attrs.get("feature_group_count") == 1 else None
    pays = cost.pads_by_address(_features_in_a_run(op), outputs, pad.operands[0].opcode in GIVEN)
    return pays and not any(pad.attrs["padding"][-1])


def _features_in_a_run(op: Instruction) -> int:
    """How many neighbouring elements its innermost loop reads at one tap."""
    x = op.operands[0].shape
    if op.opcode == "reduce-window":
        return x.dims[-1] if len(op.operands) == 2 and op.attrs["window"][-1:] == (WindowDim(1),) else 0
    labels, groups = op.attrs["dim_labels"], op.attrs["feature_group_count"]
    if labels.input_feature != x.rank - 1 or x.dtype is not op.shape.dtype:
        return 0
    if groups == x.dims[-1] == op.shape.dims[labels.output_feature]:
        return groups if labels.output_feature == x.rank - 1 else 0
    return x.dims[-1] // groups if all(axis < labels.kernel_input for axis in labels.kernel_spatial) else 0
