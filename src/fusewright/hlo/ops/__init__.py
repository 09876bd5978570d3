"""The op table: each opcode's operands, attributes and result shape."""

from fusewright.hlo.ops import control, elementwise, gather_scatter, linear, movement, reductions
from fusewright.hlo.ops.table import NO_DEFAULT, OPS, Attr, Declared, Op, find_op, infer

__all__ = [
    "NO_DEFAULT",
    "OPS",
    "Attr",
    "Declared",
    "Op",
    "control",
    "elementwise",
    "find_op",
    "gather_scatter",
    "infer",
    "linear",
    "movement",
    "reductions",
]
