"""The op table: each opcode's operands, attributes and result shape."""

from fusewright.ir.graph.ops import (
    collectives,
    control,
    elementwise,
    feeds,
    gather_scatter,
    linear,
    movement,
    random,
    reductions,
)
from fusewright.ir.graph.ops.table import NO_DEFAULT, OPS, Attr, Declared, Op, find_op, infer

__all__ = [
    "NO_DEFAULT",
    "OPS",
    "Attr",
    "Declared",
    "Op",
    "collectives",
    "control",
    "elementwise",
    "feeds",
    "find_op",
    "gather_scatter",
    "infer",
    "linear",
    "movement",
    "random",
    "reductions",
]
