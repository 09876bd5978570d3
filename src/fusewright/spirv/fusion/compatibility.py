"""Whether two loops are neighbours of a shape that can be fused, with the same iterations."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from fusewright.spirv.analysis.function import Analysis
from fusewright.spirv.analysis.loops import Loop
from fusewright.spirv.module import Block, Instruction


@dataclass(frozen=True)
class Refusal:
    """Why two loops stay apart."""

    reason: str

    def __str__(self) -> str:
        return self.reason


class Selection(NamedTuple):
    """An `if` or `switch` between two loops, which moves as a whole."""

    header: Block
    blocks: list[Block]
    merge: Block


Statement = Instruction | Selection


class Gap(NamedTuple):
    """The code between two loops."""

    statements: list[Statement]
    blocks: list[Block]  # those outside its selections


def instructions_of(statement: Statement) -> list[Instruction]:
    if isinstance(statement, Instruction):
        return [statement]
    inside = [instruction for block in statement.blocks for instruction in block.instructions]
    return [*statement.header.instructions[-2:], *inside, *statement.merge.phis()]


def find_gap(analysis: Analysis, first: Loop, second: Loop) -> Gap | Refusal:
    """The code between two compatible loops, or why they are not compatible."""
    gap = _walk_between(analysis, first, second)
    if gap is None:
        return Refusal("the second does not always run directly after the first")
    for loop in (first, second):
        if reason := _shape_fault(analysis, loop):
            return Refusal(f"{loop} {reason}")
    trips = analysis.evolution.counters.trips
    if trips[first].axis is not trips[second].axis:
        counts = trips[first].total, trips[second].total
        if bool(first.head) != bool(second.head):
            return Refusal("one tests its condition first and the other last")
        if None in counts:
            return Refusal("their starts, steps and bounds are not known to be the same")
        return Refusal(f"one runs {counts[0]} times and the other {counts[1]}")
    if any(header.terminator.op == "OpSwitch" for header in continued_from(analysis, first)):
        return Refusal(f"{first} continues from inside a switch")
    return gap


def continued_from(analysis: Analysis, loop: Loop) -> list[Block]:
    """The headers of the selections that a loop's `continue` statements jump out of."""
    headers: dict[Block, None] = {}
    if loop.continue_target is not loop.header:
        for source in analysis.flow.predecessors[loop.continue_target]:
            header = source if source.merge else analysis.flow.enclosing.get(source)
            while header and header is not loop.header and header not in headers:
                headers[header] = None
                header = analysis.flow.enclosing[header]
    return list(headers)


def _shape_fault(analysis: Analysis, loop: Loop) -> str | None:
    flow = analysis.flow
    if not flow.dominators.is_reachable(loop.latch):
        return "never repeats"
    for block in loop.blocks:
        if block is not loop.test and block.terminator.op != "OpUnreachable":
            successors = flow.successors[block]
            if not successors or any(successor not in loop for successor in successors):
                return f"may end early, at {block}"
    if loop not in analysis.evolution.counters.trips:
        return "has no counter: its condition depends on what its body computes"
    if loop.test is not loop.header and len(flow.successors[loop.header]) > 1:
        return "branches in its header"
    return None


def _walk_between(analysis: Analysis, first: Loop, second: Loop) -> Gap | None:
    flow = analysis.flow
    construct = flow.enclosing[first.header]
    gap = Gap([], [])
    block, is_join = first.merge, False
    while flow.enclosing[block] is construct and flow.position[block] <= second.span.start:
        if first.parent and block is first.parent.continue_target:
            break
        if block is second.header:
            return gap if is_join or len(second.entries) == 1 else None
        if not is_join:
            # Only the first loop's early exits, which are reported as such, may join the path.
            if sum(source not in first for source in flow.predecessors[block]) > bool(gap.blocks):
                break
            gap.statements.extend(block.phis())
        gap.blocks.append(block)
        gap.statements.extend(block.statements())
        is_join = block.merge is not None
        if is_join:
            selection = _closed_selection(analysis, block)
            if selection is None:
                break
            gap.statements.append(selection)
            block = selection.merge
        elif block.terminator.op == "OpBranch":
            (block,) = flow.successors[block]
            if flow.position[block] <= flow.position[gap.blocks[-1]]:
                break
        else:
            break
    return None


def _closed_selection(analysis: Analysis, header: Block) -> Selection | None:
    """The selection that a block heads, if it holds no loop and every path through it reaches its merge block."""
    flow = analysis.flow
    merge = flow.merge_block(header)
    start, stop = flow.position[header], flow.position[merge]
    for position in range(start, stop):
        block = flow.order[position]
        successors = flow.successors[block]
        is_header = block.merge is not None and block.merge.op == "OpLoopMerge"
        if is_header or not successors or any(not start < flow.position[each] <= stop for each in successors):
            return None
    return Selection(header, flow.order[start + 1 : stop], merge)
