"""Powers by the constants that formulas have, as a few products, quotients and roots."""

from __future__ import annotations

import math
from collections.abc import Callable

from fusewright.ir.graph.dtypes import F32
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import splat
from fusewright.ir.graph.tensors import Tensor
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
OF_COMPLEX_NUMBERS = (-1, -0.5, 0.5, 1, 2, 3)
_ONE_STEP = (-1, 1, 2)


@rule("power", optional=True)
def power_by_constant(graph: Graph, power: Instruction) -> Tree | None:
    dtype, known = power.shape.dtype, splat(power.operands[1])
    if known is None or not (dtype.is_float or dtype.is_complex):
        return None
    x, given = Tensor(graph, power.operands[0]), complex(known)
    if given not in (OF_COMPLEX_NUMBERS if dtype.is_complex else FORMULAS):
        return None
    exponent = given.real
    if dtype.bits < 32 and exponent not in _ONE_STEP:  # so that it rounds once
        x = x.convert(F32)
    if dtype.is_float and exponent % 1:  # unlike a root, such a power ignores the sign of a zero or of an infinity
        x = x.equal(-math.inf).select(math.inf, x + 0)
    return FORMULAS[exponent](x).convert(dtype).node
