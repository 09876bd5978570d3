"""Loops whose trips are known beforehand. A report can count their work, and a GPU need not be asked after each."""

from __future__ import annotations

import numpy as np

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.queries import has_effects, splat


def trip_count(loop: Instruction) -> int | None:
    return None if (counted := counted_range(loop)) is None else len(counted)


def has_fixed_trips(module: Module) -> bool:
    """Do its loops make the same trips whatever the data? One in a branch does not."""
    with_loops: set[Computation] = set()
    for computation in module.computations():
        for each in computation.instructions:
            if each.opcode == "while" and trip_count(each) is None:
                return False
            if each.opcode == "conditional" and with_loops.intersection(each.called()):
                return False
        if "while" in computation.opcodes or with_loops.intersection(computation.callees):
            with_loops.add(computation)
    return True


def counted_range(loop: Instruction) -> range | None:
    """Of a normalized `while` that counts up from one constant to another, as `scan` and `fori_loop` do."""
    (start,), condition, body = loop.operands, loop.attrs["condition"], loop.attrs["body"]
    test = condition.root
    if test.opcode != "compare" or test.attrs["direction"] != "LT" or any(map(has_effects, condition.instructions)):
        return None
    counter, limit = test.operands
    place = position(counter)
    if place is None or not counter.shape.dtype.is_integer or body.root.operands[place].opcode != "add":
        return None
    terms = body.root.operands[place].operands
    others = [term for term in terms if position(term) != place]
    if len(others) != 1:
        return None
    numbers = [int(value) for value in map(splat, (start.operands[place], limit, others[0])) if value is not None]
    if len(numbers) != 3 or counter.shape.dtype.bits < 8:
        return None
    first, bound, step = numbers
    wraps = bound - 1 + step > np.iinfo(counter.shape.dtype.numpy).max
    return None if step <= 0 or wraps else range(first, bound, step)


def position(value: Instruction) -> int | None:
    """In the state of the loop that it is part of."""
    is_carried = value.opcode == "get-tuple-element" and value.operands[0].opcode == "parameter"
    return int(value.attrs["index"]) if is_carried else None
