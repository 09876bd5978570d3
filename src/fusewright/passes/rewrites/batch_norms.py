"""Batch normalisation, as sums and elementwise ops. Narrow floats work in f32, and round once."""

from __future__ import annotations

import math

from fusewright.ir.graph.dtypes import F32, F64
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.tensors import Tensor, tensors
from fusewright.passes.rewrites.graph import Graph, Tree, nest
from fusewright.passes.rewrites.rules import rule


@rule("batch-norm-inference", "batch-norm-training", "batch-norm-grad")
def normalize_by_sums(graph: Graph, op: Instruction) -> Tree | None:
    dtype, feature = op.operands[0].shape.dtype, op.attrs["feature_index"]
    x, scale, *rest = (each.convert(F64 if dtype is F64 else F32) for each in tensors(graph, op.operands))
    others = [axis for axis in range(x.rank) if axis != feature]
    count = math.prod(x.dims[axis] for axis in others)

    def total(values: Tensor) -> Tensor:
        return values.reduce("add", 0, *others)

    def spread(values: Tensor) -> Tensor:
        return values.spread(x.dims, [feature])

    def inverse_deviation(variance: Tensor) -> Tensor:
        return (variance + float(op.attrs["epsilon"])).op("rsqrt")

    if op.opcode == "batch-norm-grad":
        mean, variance, gradient = rest
        normal = (x - spread(mean)) * spread(inverse_deviation(variance))
        of_scale, of_offset = total(gradient * normal), total(gradient)
        centred = gradient - spread(of_offset / count) - normal * spread(of_scale / count)
        results = [centred * spread(scale * inverse_deviation(variance)), of_scale, of_offset]
    else:
        offset, *given = rest
        mean = given[0] if given else total(x) / count
        centred = x - spread(mean)
        variance = given[1] if given else total(centred * centred) / count
        results = [centred * spread(scale * inverse_deviation(variance)) + spread(offset), mean, variance]
    return nest(op.shape, (result.convert(dtype).node for result in results))
