"""Simplifications of elementwise ops. None changes a value, the sign of a zero or an overflow."""

from __future__ import annotations

import math

import numpy as np

from fusewright.ir.graph.combiners import neutral
from fusewright.ir.graph.dtypes import BF16, F16, F32, F64, S32, S64
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import (
    ELEMENTWISE,
)
from fusewright.ir.graph.queries import splat
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import tensors
from fusewright.passes.rewrites import windowing
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule


@rule("clamp", "select")
def broadcast_scalar_operands(graph: Graph, op: Instruction) -> Tree | None:
    dims = op.shape.dims
    if all(x.shape.dims == dims for x in op.operands):
        return None
    return graph.op(op.opcode, *(x if x.shape.dims == dims else graph.broadcast(x, dims, ()) for x in op.operands))


@rule("convert", "bitcast-convert")
def convert_to_same_type(graph: Graph, convert: Instruction) -> Tree | None:
    return convert.operands[0] if convert.operands[0].shape == convert.shape else None


@rule("convert", optional=True)
def skip_wider_integer(graph: Graph, convert: Instruction) -> Tree | None:
    """Between integers, a conversion keeps the low bits, whatever wider type it goes through."""
    (x,), dtype = convert.operands, convert.shape.dtype
    is_between = x.opcode == "convert" and x.operands[0].shape.dtype.is_integer and x.shape.dtype.is_integer
    is_narrowed = dtype.is_integer and dtype.bits <= x.shape.dtype.bits
    return graph.convert(x.operands[0], dtype) if is_between and is_narrowed else None


@rule("convert", optional=True)
def count_in_wider_integer(graph: Graph, convert: Instruction) -> Tree | None:
    """An iota is never stored."""
    (x,), dtype = convert.operands, convert.shape.dtype
    if x.opcode != "iota" or x.shape.dtype is not S32 or dtype is not S64 or x.shape.size > 1 << 31:
        return None
    return graph.iota(dtype, x.shape.dims, x.attrs["iota_dimension"])


@rule("convert", optional=True)
def convert_scalar_constant(graph: Graph, convert: Instruction) -> Tree | None:
    """A narrow float, a small integer such as the 0 that JAX pads with, or a Python number that x64 has made wide."""
    (x,), dtype = convert.operands, convert.shape.dtype
    if x.opcode != "constant" or x.shape.dims:
        return None
    value, source = x.attrs["value"], x.shape.dtype
    if source.is_integer and dtype in (F16, BF16, F32, F64) and abs(int(value)) <= 256:
        return graph.constant(dtype, int(value))
    is_normal = source is F64 and (value == 0 or F32.limits.tiny <= abs(value) <= F32.limits.max)  # whatever `ftz` says
    return (
        graph.constant(F32, value) if dtype is F32 and (is_normal or (source.is_float and source.bits < 32)) else None
    )


@rule("dot", optional=True)
def multiply_without_summing(graph: Graph, dot: Instruction) -> Tree | None:
    """As a multiply it is computed where it is read, and so need not be stored."""
    if dot.attrs["lhs_contracting_dims"] or any(x.shape.dtype is not dot.shape.dtype for x in dot.operands):
        return None
    first, second = (
        x.transpose(*sorted(places, key=places.__getitem__)).spread(dot.shape.dims, sorted(places.values()))
        for x, places in zip(tensors(graph, dot.operands), windowing.dot_axes(dot))
    )
    return (first * second).node


@rule("select", optional=True)
def select_known(graph: Graph, select: Instruction) -> Tree | None:
    condition, on_true, on_false = select.operands
    if (known := splat(condition)) is not None:
        return on_true if known else on_false
    return on_true if on_true is on_false else None


@rule("real", "imag", optional=True)
def part_of_complex(graph: Graph, part: Instruction) -> Tree | None:
    (x,) = part.operands
    return x.operands[part.opcode == "imag"] if x.opcode == "complex" else None


@rule("add", "multiply", "and", "or", optional=True)
def drop_integer_identity(graph: Graph, op: Instruction) -> Tree | None:
    return None if op.shape.dtype.is_float or op.shape.dtype.is_complex else _without_identity(op)


@rule("add", "multiply", optional=True, skips_flush=True)
def drop_float_identity(graph: Graph, op: Instruction) -> Tree | None:
    return _without_identity(op) if op.shape.dtype.is_float else None


def _without_identity(op: Instruction) -> Instruction | None:
    """Signs count, since adding +0.0 would turn -0.0 into +0.0."""
    for x, other in (op.operands, op.operands[::-1]):
        if (known := splat(other)) is not None:
            identity, given = neutral(op.opcode, op.shape.dtype), known.item()
            if given == identity and math.copysign(1, given) == math.copysign(1, identity):
                return x
    return None


@rule("divide", optional=True)
def divide_by_power_of_two(graph: Graph, divide: Instruction) -> Tree | None:
    x, divisor = divide.operands
    if divide.shape.dtype not in (F32, F64) or (known := splat(divisor)) is None:
        return None
    fraction, exponent = math.frexp(float(known))
    if abs(fraction) != 0.5 or abs(exponent) > 100:
        return None
    return graph.op("multiply", x, graph.full(divide.shape, 1 / float(known)))


@rule(*ELEMENTWISE, optional=True)
def compute_before_broadcasting(graph: Graph, op: Instruction) -> Tree | None:
    widest = None
    for x in op.operands:
        if x.opcode != "broadcast" or x.shape.dims != op.shape.dims:
            return None
        if x.operands[0].shape.dims:
            if widest and (widest.attrs, widest.operands[0].shape.dims) != (x.attrs, x.operands[0].shape.dims):
                return None
            widest = x
    widest = widest or op.operands[0]
    dims = widest.operands[0].shape.dims
    sources = [x.operands[0] for x in op.operands]
    operands = [x if x.shape.dims == dims else graph.broadcast(x, dims, ()) for x in sources]
    small = graph.emit(op.opcode, Shape(op.shape.dtype, dims), operands, op.attrs)
    assert isinstance(small, Instruction)
    return graph.broadcast(small, op.shape.dims, widest.attrs["dimensions"])


_EXACT_ON_INTEGERS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


@rule("add", "subtract", "multiply", "minimum", "maximum", "and", "or", "xor", "compare", "convert", optional=True)
def fold_integer_scalars(graph: Graph, op: Instruction) -> Tree | None:
    """Turns arithmetic on constant starts into constants. Other constants are left to the code generator."""
    if op.shape.dims or op.shape.dtype.is_float or op.shape.dtype.is_complex:
        return None
    if not all(x.opcode == "constant" and x.attrs["value"].dtype.kind in "iu" for x in op.operands):
        return None
    values = [x.attrs["value"].reshape(1) for x in op.operands]  # arrays wrap in silence, where scalars warn
    if op.opcode == "convert":
        return graph.constant(op.shape.dtype, values[0].astype(op.shape.dtype.numpy).reshape(()))
    return graph.constant(op.shape.dtype, _EXACT_ON_INTEGERS[op.attrs.get("direction", op.opcode)](*values).reshape(()))
