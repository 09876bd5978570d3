"""Finds the arrays that a loop fills and never reads, as a scan does its outputs. They need no first value."""

from __future__ import annotations

from collections import Counter

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import splat
from fusewright.ir.graph.trip_counts import counted_range, position

_Box = list[tuple[int, Instruction | None]]  # for each axis a size, and where that starts unless it is all of the axis
_DEEPEST_START = 6


def overwritten(loop: Instruction) -> set[int]:
    """The places in the loop's state of those that would start as a constant."""
    blank = {
        number for number, init in enumerate(loop.operands[0].operands) if init.shape.dims and splat(init) is not None
    }
    return (
        {n for n, box in _boxes(loop).items() if n in blank and not any(start for _, start in box)} if blank else blank
    )


def _boxes(loop: Instruction) -> dict[int, _Box]:
    """What all the trips write of each array that they do not read. Any start is a value from before the loop."""
    if not (counted := counted_range(loop)):
        return {}
    results, inits = loop.attrs["body"].root.operands, loop.operands[0].operands
    counter = position(loop.attrs["condition"].root.operands[0])
    uses = Counter(x for part in loop.called() for value in part.instructions for x in value.operands)
    reads = Counter(map(position, uses.elements()))
    inner = {x: _boxes(x) for x in uses if x.opcode == "while"}
    found: dict[int, _Box] = {}
    for number, result in enumerate(results):
        if reads[number] != 1 or uses[result] != 1 or not (written := _one_trip(result, number, inner)):
            continue
        box: _Box = []
        is_swept = False  # two axes that follow the counter would cover only a diagonal
        for whole, (size, start) in zip(result.shape.dims, written):
            if size == whole or not start:
                box.append((whole, None))
            elif not is_swept and _covers(_starts(start, counter, counted), size, whole):
                box.append((whole, None))
                is_swept = True
            elif (at := position(start)) is not None and position(results[at]) == at:
                box.append((size, inits[at]))
        if len(box) == len(written):
            found[number] = box
    return found


def _one_trip(result: Instruction, number: int, inner: dict[Instruction, dict[int, _Box]]) -> _Box | None:
    if result.opcode == "dynamic-update-slice" and position(result.operands[0]) == number:
        return list(zip(result.operands[1].shape.dims, result.operands[2:]))
    if result.opcode == "get-tuple-element" and (loop := result.operands[0]) in inner:
        at = result.attrs["index"]
        return inner[loop].get(at) if position(loop.operands[0].operands[at]) == number else None
    return None


def _covers(starts: range | None, size: int, whole: int) -> bool:
    return starts is not None and range(0, whole, size) in (starts, starts[::-1])


def _starts(value: Instruction, counter: int | None, counted: range, depth: int = 0) -> range | None:
    """The values that an integer takes, trip by trip, if they are evenly spaced and none wraps around."""
    if position(value) == counter:
        return counted
    if value.opcode not in ("add", "subtract", "multiply") or depth > _DEEPEST_START:
        return None
    known = [splat(x) for x in value.operands]
    if len(numbers := [int(x) for x in known if x is not None]) != 1:
        return None
    other = _starts(value.operands[known[0] is not None], counter, counted, depth + 1)
    difference = (1, -numbers[0]) if known[0] is None else (-1, numbers[0])
    scale, offset = {"add": (1, numbers[0]), "multiply": (numbers[0], 0), "subtract": difference}[value.opcode]
    if other is None or not scale:
        return None
    made = range(other.start * scale + offset, other.stop * scale + offset, other.step * scale)
    return made if all(0 <= end < 1 << value.shape.dtype.bits - 1 for end in (made[0], made[-1])) else None
