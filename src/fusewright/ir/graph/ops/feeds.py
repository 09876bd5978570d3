"""Shape rules of infeed and outfeed.

Beside XLA's form each has a flat one, which rewrites make. It has no token, its operands or results are the leaves of
the queue's entry, and `entry_shape` says how those nest.
"""

from __future__ import annotations

from fusewright.errors import Error
from fusewright.ir.graph import codecs
from fusewright.ir.graph.dtypes import TOKEN
from fusewright.ir.graph.ops.table import op, optional
from fusewright.ir.graph.ops.traits import (
    EFFECTFUL,
    STEPS,
)
from fusewright.ir.graph.scanner import Scanner
from fusewright.ir.graph.shapes import Shape

_SHAPE = optional(codecs.Codec(Scanner.shape, str))
_CONFIG = optional(codecs.STRING, "")


@op("infeed", STEPS, EFFECTFUL, arrays_only=False, infeed_config=_CONFIG, entry_shape=_SHAPE)
def infeed_shape(*operands: Shape, declared: Shape, infeed_config: str, entry_shape: Shape | None) -> Shape:
    given = Shape.tuple_of(operands)
    if entry_shape is not None:
        if operands:
            raise Error(f"with an entry_shape takes no operand, but got {given}")
        return Shape.tuple_of(entry_shape.leaves())
    if operands != (Shape(TOKEN),):
        raise Error(f"takes a token, but got {given}")
    if len(declared.elements) != 2 or declared.elements[1].dtype is not TOKEN:
        raise Error(f"gives a tuple of its data and a token, but is declared as {declared}")
    return declared


@op("outfeed", STEPS, EFFECTFUL, arrays_only=False, outfeed_shape=_SHAPE, outfeed_config=_CONFIG, entry_shape=_SHAPE)
def outfeed_shape(
    *operands: Shape, outfeed_shape: Shape | None, outfeed_config: str, entry_shape: Shape | None
) -> Shape:
    given = Shape.tuple_of(operands)
    if entry_shape is not None:
        if not given.matches(Shape.tuple_of(entry_shape.leaves())):
            raise Error(f"takes the leaves of entry_shape={entry_shape}, but got {given}")
        return Shape.tuple_of(())
    if len(operands) != 2 or operands[1].dtype is not TOKEN:
        raise Error(f"takes its data and a token, but got {given}")
    if outfeed_shape is not None and not outfeed_shape.matches(operands[0]):
        raise Error(f"has outfeed_shape={outfeed_shape}, but its data is {operands[0]}")
    return Shape(TOKEN)
