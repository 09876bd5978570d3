"""Limits on a program. They lie far above real programs, and let later passes recurse and count without care."""

from __future__ import annotations

import math

from fusewright.errors import Error
from fusewright.ir.graph.shapes import Shape

MAX_RANK = 32
MAX_ELEMENTS = 2**48  # of one array; an empty axis counts as one element
MAX_TUPLE_DEPTH = 100
MAX_TUPLE_PARTS = 1_000_000  # tuples and arrays inside one shape
MAX_NESTING = 64  # of loops, branches, reducers and the like; `call` and `fusion` nest to any depth
MAX_INLINE_DEPTH = 32  # of instructions and computations that are written in place of a name
MAX_INSTRUCTIONS = 10_000_000  # once each callee is counted for each of its callers
MAX_DEVICES = 2**20


def check_devices(count: int) -> None:
    if not 1 <= count <= MAX_DEVICES:
        raise Error(f"a program can be for 1 to {MAX_DEVICES:,} devices, but this is for {count:,}")


def check_shape(shape: Shape) -> None:
    """Refuse a shape that is over a limit. A tuple's elements are taken to have been checked."""
    if shape.rank > MAX_RANK:
        raise Error(f"has rank {shape.rank}, over the limit of {MAX_RANK}")
    if (shape.size or math.prod(filter(None, shape.dims))) > MAX_ELEMENTS:
        raise Error(f"is too large: {shape} is over the limit of {MAX_ELEMENTS:,} elements")
    if shape.depth > MAX_TUPLE_DEPTH:
        raise Error(f"nests tuples deeper than the limit of {MAX_TUPLE_DEPTH}")
    if shape.parts > MAX_TUPLE_PARTS:
        raise Error(f"has more tuple elements than the limit of {MAX_TUPLE_PARTS:,}")
