"""Ops that need more accuracy than their type gives, and get it from the widest type."""

from __future__ import annotations

import re

from fusewright.ir.graph.dtypes import C128, F64
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops import OPS
from fusewright.ir.graph.ops.linear import type_before_converting
from fusewright.ir.graph.shapes import Shape
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule

_DEMANDING = re.compile("highest|tolerance", re.IGNORECASE)


@rule(*(opcode for opcode, op in OPS.items() if "result_accuracy" in op.attrs))
def meet_result_accuracy(graph: Graph, op: Instruction) -> Tree | None:
    if (wanted := op.attrs["result_accuracy"]) is None:
        return None
    (x,) = op.operands
    if _DEMANDING.search(wanted):
        x = graph.convert(x, C128 if x.shape.dtype.is_complex else F64)
    return graph.convert(graph.op(op.opcode, x), op.shape.dtype)


@rule("dot", "convolution", "ragged-dot")
def multiply_before_converting(graph: Graph, op: Instruction) -> Tree | None:
    lhs, rhs = (x.shape.dtype for x in op.operands[:2])
    working = Shape(type_before_converting(lhs, rhs, op.shape.dtype), op.shape.dims)
    if working.dtype is op.shape.dtype:
        return None
    return graph.convert(graph.op(op.opcode, *op.operands, shape=working, **op.attrs), op.shape.dtype)


@rule("dot")
def multiply_in_f64(graph: Graph, dot: Instruction) -> Tree | None:
    """Every other algorithm is met, or bettered, by working in f32."""
    if dot.attrs["algorithm"] != "dot_f64_f64_f64" or not dot.shape.dtype.is_float or dot.shape.dtype is F64:
        return None
    operands = (graph.convert(x, F64) for x in dot.operands)
    return graph.convert(graph.op("dot", *operands, shape=Shape(F64, dot.shape.dims), **dot.attrs), dot.shape.dtype)


@rule("multiply", "divide", "power", "atan2")
def keep_scales_above_zero(graph: Graph, op: Instruction) -> Tree | None:
    """This type has f32's range and no zero, so a result that underflowed in f32 would be NaN."""
    if op.shape.dtype.name != "f8e8m0fnu":
        return None
    return graph.convert(graph.op(op.opcode, *(graph.convert(x, F64) for x in op.operands)), op.shape.dtype)
