"""Arithmetic on truth values, bytes and positions, which JAX does in 32 or 64 bits. A CPU has more narrow lanes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence

from fusewright.ir.graph.dtypes import PRED, S8, S16, S32, U8, DType
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import splat
from fusewright.ir.graph.shapes import Shape
from fusewright.passes.cost import rewrites as cost
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule

Range = tuple[int, int]

_MOST_OPS = 48
_RANGES: dict[DType, Range] = {PRED: (0, 1), S8: (-128, 127), U8: (0, 255), S16: (-(1 << 15), (1 << 15) - 1)}
_RANGES[S32] = -(1 << 31), (1 << 31) - 1
# The results of each are least and greatest where its operands are, or are zero.
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "abs": abs,
    "maximum": max,
    "minimum": min,
}
_CHOICES = ("select", "broadcast", "reshape", "transpose", "slice", "reverse", "pad", "concatenate")


@rule("compare", "convert", optional=True)
def compute_in_few_bits(graph: Graph, op: Instruction) -> Tree | None:
    """If the result is narrow too or a float, and every value on the way is known to fit."""
    wide, result = op.operands[0].shape.dtype, op.shape.dtype
    if not (wide.is_signed and wide.bits > 16 and cost.narrows_integers(graph.target, op)):
        return None
    candidates = [S8, S16] * (result.bits <= 16) + [S32] * (wide.bits == 64 and not result.is_integer)
    ranges: dict[Instruction, Range] = {}
    if not candidates or not all(_find_range(x, ranges) for x in op.operands):
        return None
    if not (result.is_float and wide.bits == 64) and not any(x.opcode in _ARITHMETIC for x in ranges):
        return None
    least, greatest = min(low for low, _ in ranges.values()), max(high for _, high in ranges.values())
    fitting = (each for each in candidates if _RANGES[each][0] <= least and greatest <= _RANGES[each][1])
    counts = any(x.opcode == "iota" for x in ranges)  # among values that are mostly of 32 bits
    if (narrow := next((each for each in fitting if each is S32 or not counts), None)) is None:
        return None
    new: dict[Instruction, Instruction] = {}
    for old, (low, _) in ranges.items():
        shape = Shape(narrow, old.shape.dims)
        if splat(old) is not None:
            new[old] = graph.full(shape, low)
        elif old.opcode == "convert":
            new[old] = graph.convert(old.operands[0], narrow)
        else:
            new[old] = graph.op(old.opcode, *(new.get(x, x) for x in old.operands), shape=shape, **old.attrs)
    return graph.op(op.opcode, *(new[x] for x in op.operands), shape=op.shape, **op.attrs)


def _find_range(value: Instruction, ranges: dict[Instruction, Range], depth: int = 0) -> bool:
    """It is added to the others, after those of its operands."""
    if value in ranges:
        return True
    if (known := splat(value)) is not None:
        ranges[value] = int(known), int(known)
    elif value.opcode == "convert" and (source := value.operands[0].shape.dtype) in _RANGES:
        ranges[value] = _RANGES[source]
    elif value.opcode == "iota":
        ranges[value] = 0, value.shape.dims[value.attrs["iota_dimension"]] - 1
    elif (value.opcode in _ARITHMETIC or value.opcode in _CHOICES) and depth + len(ranges) < _MOST_OPS:
        operands = value.operands[value.opcode == "select" :]
        if all(_find_range(x, ranges, depth + 1) for x in operands):
            ranges[value] = _range_of(value.opcode, [ranges[x] for x in operands])
    return value in ranges


def _range_of(opcode: str, operands: Sequence[Range]) -> Range:
    points = [(low, min(max(0, low), high), high) for low, high in operands]
    if opcode in _ARITHMETIC:
        values = list(itertools.starmap(_ARITHMETIC[opcode], itertools.product(*points)))
    else:
        values = list(itertools.chain(*points))
    return min(values), max(values)
