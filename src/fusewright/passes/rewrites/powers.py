"""Powers by the constants that formulas have, as a few products, quotients and roots."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable

from fusewright.ir.graph.dtypes import F32, F64, S32
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import VIEWS
from fusewright.ir.graph.tensors import Tensor, tensors
from fusewright.ir.targets import CpuTarget
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule

# Only those that keep the 2 ulp of `power`, and in which no step overflows or vanishes unless the result does.
FORMULAS: dict[float, Callable[[Tensor], Tensor]] = {
    -3: lambda x: 1 / x / x / x,
    -2: lambda x: 1 / x / x,
    -1.5: lambda x: x.op("rsqrt") / x,
    -1: lambda x: 1 / x,
    -0.5: lambda x: x.op("rsqrt"),
    0: lambda x: x.like(1).spread(x.dims),
    0.25: lambda x: x.op("sqrt").op("sqrt"),
    0.5: lambda x: x.op("sqrt"),
    1: lambda x: x * 1,
    1.5: lambda x: x * x.op("sqrt"),
    2: lambda x: x * x,
    2.5: lambda x: x * x * x.op("sqrt"),
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
}
OF_COMPLEX_NUMBERS = (-1, -0.5, 0, 0.5, 1, 2, 3)
_ONE_STEP = (-1, 1, 2)
_MOST_FORMULAS = 5
_SMALL_COUNTS = range(32)
_ON_WHOLE_NUMBERS: dict[str, Callable[..., complex]] = {
    "convert": complex,
    "add": operator.add,
    "subtract": operator.sub,
}


@rule("power", optional=True)
def power_by_constant(graph: Graph, power: Instruction) -> Tree | None:
    """Or by one of a few, as in a Vandermonde matrix."""
    (x, y), dtype = tensors(graph, power.operands), power.shape.dtype
    exponents = _possible_values(y.node) if dtype.is_float or dtype.is_complex else None
    known = OF_COMPLEX_NUMBERS if dtype.is_complex else FORMULAS
    if not exponents:
        return None
    if len(exponents) > _MOST_FORMULAS or not exponents.issubset(known):
        squares = exponents.issubset(_SMALL_COUNTS) and dtype is F32 and isinstance(graph.target, CpuTarget)
        return _by_squaring(x, y, max(int(exponent.real) for exponent in exponents)).node if squares else None
    first, *others = sorted(exponent.real for exponent in exponents)
    result = _power(x, first)
    for exponent in others:
        result = y.equal(exponent).select(_power(x, exponent), result)
    return result.node


def _power(x: Tensor, exponent: float) -> Tensor:
    dtype = x.dtype
    if dtype.bits < 32 and exponent not in _ONE_STEP:  # so that it rounds once
        x = x.convert(F32)
    if dtype.is_float and exponent % 1:  # unlike a root, such a power ignores the sign of a zero or of an infinity
        x = x.equal(-math.inf).select(math.inf, x + 0)
    return FORMULAS[exponent](x).convert(dtype)


def _by_squaring(x: Tensor, y: Tensor, largest: int) -> Tensor:
    """In f64, whose spare digits take the error of every step."""
    bits, square = y.convert(S32), x.convert(F64)
    result = (bits & 1).equal(0).select(1, square)
    for bit in range(1, largest.bit_length()):
        square *= square
        result = (bits & 1 << bit).equal(0).select(result, result * square)
    return result.convert(F32)


def _possible_values(x: Instruction, depth: int = 8) -> set[complex] | None:
    """None unless they are few, and plain from constants and counts. Sums must be of small whole numbers."""
    if x.opcode == "constant":
        return {complex(value) for value in x.attrs["value"].flat} if x.shape.size <= len(_SMALL_COUNTS) else None
    if not depth:
        return None
    if x.opcode in VIEWS and x.operands:
        return _possible_values(x.operands[0], depth - 1)
    if not (x.shape.dtype.is_float or x.shape.dtype.is_signed) or x.shape.dtype.bits < 16:
        return None
    if x.opcode == "iota":
        count = x.shape.dims[x.attrs["iota_dimension"]]
        return set(range(count)) if count <= len(_SMALL_COUNTS) else None
    if x.opcode not in _ON_WHOLE_NUMBERS:
        return None
    given = [_possible_values(each, depth - 1) or {math.nan} for each in x.operands]
    if not all(value in _SMALL_COUNTS or -value in _SMALL_COUNTS for values in given for value in values):
        return None
    return set(itertools.starmap(_ON_WHOLE_NUMBERS[x.opcode], itertools.product(*given)))
