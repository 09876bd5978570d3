"""Keeping instructions under their own source lines and debug scopes while they are moved about."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from fusewright.spirv.analysis.declarations import Declarations
from fusewright.spirv.analysis.locations import ENDINGS, marker_name, markers_in_force
from fusewright.spirv.module import Block, Function, Id, Instruction
from fusewright.spirv.opcodes import TERMINATORS, VARIABLES


@contextmanager
def pinned_locations(declarations: Declarations, function: Function) -> Iterator[None]:
    """Meanwhile each instruction carries all the markers that cover it. Afterwards only the changes are marked."""
    for block in function.blocks:
        for instruction, markers in list(markers_in_force(declarations, block)):
            instruction.lines = () if instruction is block.label else tuple(markers.values())
    yield
    used: set[Id] = set()
    for block in function.blocks:
        _mark_changes(declarations, block, used)


def _mark_changes(declarations: Declarations, block: Block, used: set[Id]) -> None:
    current: dict[str, Instruction] = {}
    for instruction in block.instructions:
        wanted = {marker_name(declarations, marker): marker for marker in instruction.lines}
        instruction.lines = ()
        if instruction.op in TERMINATORS and (block.merge or not wanted):
            continue
        must_lead = instruction.op == "OpPhi" or instruction.op in VARIABLES  # no extended instruction may come first
        for kind in ("OpLine",) if must_lead else ENDINGS:
            before, marker = current.pop(kind, None), wanted.get(kind)
            if marker:
                current[kind] = marker
                if before is None or before.operands != marker.operands:
                    instruction.lines += (_fresh_copy(declarations, marker, used),)
            elif before:
                instruction.lines += (_ending(declarations, before, ENDINGS[kind]),)


def _fresh_copy(declarations: Declarations, marker: Instruction, used: set[Id]) -> Instruction:
    copy = marker.copy()
    if marker.id and marker.id in used:
        copy.id = declarations.module.new_id()
    used.add(marker.id)
    return copy


def _ending(declarations: Declarations, marker: Instruction, name: str) -> Instruction:
    if not marker.id:
        return Instruction(name)
    imported = marker.operands[0]
    member = declarations.imports[imported].members.by_name[name].value
    return Instruction("OpExtInst", [imported, member], marker.type, declarations.module.new_id())
