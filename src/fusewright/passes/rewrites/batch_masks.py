"""Finds the mask in which a loop over a batch carries which rows are still at work, as Equinox's loops do.

Such a loop runs while any row's test holds. If a row keeps its mask only while its test does hold, and changes only
under its mask, then after a first trip it may as well run while any row's mask is set.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from fusewright.ir.graph.combiners import plain_opcode
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.traits import POINTWISE, STEPS
from fusewright.ir.graph.queries import splat
from fusewright.ir.graph.trip_counts import position
from fusewright.passes.rewrites.graph import identity


class Mask(NamedTuple):
    place: int
    value: Instruction  # in the condition
    shared_tests: list[Instruction]  # the rest of the condition, such as a limit on the trips
    guarded: list[int]  # the results that are read, which must change only under it


def find_mask(loop: Instruction, read: Collection[int]) -> Mask | None:
    condition, body = loop.attrs["condition"], loop.attrs["body"]
    tests, results = _conjuncts(condition.root), body.root.operands
    some = next(filter(any_of, tests), None)
    if not some or not (each := any_of(some)) or condition.opcodes & STEPS:
        return None
    for value in condition.instructions:
        place = position(value)
        if place is None or place in read or not value.shape.matches(each.shape):
            continue
        kept = _conjuncts(results[place])
        if place in map(position, kept) and _is_pointwise(each):
            numbers = number_alike([body, condition], {n: _under(place, new) for n, new in enumerate(results)})
            if {numbers[x] for x in _conjuncts(each)} <= {numbers[x] for x in kept}:
                guarded = [n for n in read if position(results[n]) != n]
                return Mask(place, value, [test for test in tests if test is not some], guarded)
    return None


def any_of(test: Instruction) -> Instruction | None:
    """The array of which it asks whether any element is set."""
    if test.opcode != "reduce" or plain_opcode(test.attrs["to_apply"]) != "or":
        return None
    each, initial = test.operands
    return each if (start := splat(initial)) is not None and not start else None


def number_alike(
    computations: Iterable[Computation], later: Mapping[int, Instruction] | None = None
) -> dict[Instruction, int]:
    """Equal for values that are computed alike from a loop's state. After the first, that state may be `later`."""
    numbers: dict[Instruction, int] = {}
    seen: dict[Any, int] = {}
    for order, computation in enumerate(computations):
        for value in computation.instructions:
            if order and later and (place := position(value)) is not None:
                numbers[value] = numbers[later[place]]
            else:
                numbers[value] = seen.setdefault(identity(value, tuple(numbers[x] for x in value.operands)), len(seen))
    return numbers


def _conjuncts(test: Instruction) -> list[Instruction]:
    pending, found = [test], {}
    while pending:
        if (value := pending.pop()) not in found:
            found[value] = value.opcode == "and"
            pending += value.operands if found[value] else ()
    return [value for value, is_split in found.items() if not is_split]


def _is_pointwise(test: Instruction) -> bool:
    """Does each row's test read only that row's state, and scalars?"""
    pending, seen = [test], {test}
    while pending:
        value = pending.pop()
        if value.opcode in POINTWISE:
            pending += set(value.operands) - seen
            seen.update(value.operands)
        elif position(value) is None and splat(value) is None:
            return False
    return True


def _under(place: int, new: Instruction) -> Instruction:
    """What it is in the rows whose mask is set."""
    return new.operands[1] if new.opcode == "select" and position(new.operands[0]) == place else new
