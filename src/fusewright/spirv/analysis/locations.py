"""The source line and debug scope that each instruction is under."""

from __future__ import annotations

from collections.abc import Iterator

from fusewright.spirv.analysis.declarations import Declarations
from fusewright.spirv.module import Block, Instruction

# Each kind of marker holds until the end of its block, the next of its kind, or this one.
ENDINGS = {"OpLine": "OpNoLine", "DebugScope": "DebugNoScope", "DebugLine": "DebugNoLine"}
_ENDED = {ending: kind for kind, ending in ENDINGS.items()}


def marker_name(declarations: Declarations, marker: Instruction) -> str:
    return declarations.extended(marker)[1] or marker.op


def markers_in_force(declarations: Declarations, block: Block) -> Iterator[tuple[Instruction, dict[str, Instruction]]]:
    """Each instruction, with the markers that cover it by kind."""
    current: dict[str, Instruction] = {}
    for instruction in (block.label, *block.instructions):
        for marker in instruction.lines:
            name = marker_name(declarations, marker)
            current = {kind: each for kind, each in current.items() if kind != _ENDED.get(name)}
            if name in ENDINGS:
                current[name] = marker
        yield instruction, current


def line_number(declarations: Declarations, markers: dict[str, Instruction]) -> int | None:
    if "OpLine" in markers:
        return int(markers["OpLine"].operands[1])
    start = markers["DebugLine"].operands[3:4] if "DebugLine" in markers else []
    return declarations.integer(start[0]) if start else None
