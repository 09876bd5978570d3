"""The math library: every op of a kernel that is not a core op, defined by core ops, once for all targets.

A definition is right whether `multiply_add` rounds once or twice, and an f32 function uses no f64.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from fusewright.deferring import defer, import_late
from fusewright.ir.graph.dtypes import DType
from fusewright.ir.kernel.builder import Builder, build_block
from fusewright.ir.kernel.ir import Block, Op, Value
from fusewright.ir.kernel.library.registry import FUNCTIONS, Function
from fusewright.ir.kernel.scalar import Scalar

_MODULES = """
    arcs exponentials fused integers logarithms narrow powers refinements remainders sigmoids subnormals trigonometry
    words
"""

defer(__name__, f"{_MODULES} long_floats")


class Definition(NamedTuple):
    """A block of core ops and other library ops, with one result.

    An ordinary one is straight-line code, to be spelt inline. A rare one is a slow path, which may loop: its first
    argument is a pred, and it is to be run only where that holds. Elsewhere the result is its second argument.
    """

    block: Block
    rare: bool


@functools.cache
def functions() -> dict[str, Function]:
    for module in _MODULES.split():
        import_late(f"{__name__}.{module}")
    return FUNCTIONS


def definition(op: Op) -> Definition:
    """The same object for all ops of one opcode, argument types and detail."""
    return _define(op.opcode, tuple([arg.dtype for arg in op.args]), op.detail)


def cost(opcode: str) -> int:
    """Roughly how many core ops an op stands for."""
    known = functions().get(opcode)
    return known.cost if known else 1


def most_trips(opcode: str) -> int:
    """How many trips the loops inside an op may take."""
    known = functions().get(opcode)
    return known.trips if known else 0


@functools.cache
def _define(opcode: str, dtypes: tuple[DType, ...], detail: Any) -> Definition:
    function = functions()[opcode]

    def write(builder: Builder, params: tuple[Value, ...]) -> list[Value]:
        args = [Scalar(builder, param) for param in params]
        return [function.write(*args, *(() if detail is None else (detail,))).value]

    return Definition(build_block(dtypes, write), function.rare)
