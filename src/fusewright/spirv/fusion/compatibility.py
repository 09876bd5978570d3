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


class Construct(NamedTuple):
    """An `if`, a `switch` or another loop between two loops, which moves as a whole."""

    start: Block  # a selection's header, or a loop's preheader
    blocks: list[Block]
    merge: Block

    @property
    def opening(self) -> list[Instruction]:
        return self.start.instructions[-2 if self.start.merge else -1 :]


Statement = list[Instruction] | Construct


class Gap(NamedTuple):
    """The code between two loops."""

    statements: list[Statement]
    blocks: list[Block]  # those outside its constructs


def instructions_of(statement: Statement) -> list[Instruction]:
    if not isinstance(statement, Construct):
        return statement
    inside = [instruction for block in statement.blocks for instruction in block.instructions]
    return [*statement.opening, *inside, *statement.merge.phis()]


def find_gap(analysis: Analysis, first: Loop, second: Loop, *, across_loops: bool = False) -> Gap | Refusal:
    """The code between two compatible loops, or why they are not compatible."""
    gap = _walk_between(analysis, first, second, across_loops)
    if gap is None:
        is_beside = analysis.flow.enclosing[first.header] is analysis.flow.enclosing[second.header]
        cause = "" if is_beside else ": they are under different conditions"
        return Refusal(f"the second does not always run directly after the first{cause}")
    for loop in (first, second):
        if reason := _shape_fault(analysis, loop):
            return Refusal(f"{loop} {reason}")
    trips = analysis.counters.trips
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
    flow = analysis.flow
    sources = [] if loop.continue_target is loop.header else flow.predecessors[loop.continue_target]
    return [header for source in sources for header in flow.around(source, loop.header)]


def _shape_fault(analysis: Analysis, loop: Loop) -> str | None:
    flow = analysis.flow
    if not flow.dominators.is_reachable(loop.latch):
        return "never repeats"
    for block in loop.blocks:
        if block is not loop.test and block.terminator.op != "OpUnreachable":
            successors = flow.successors[block]
            if not successors or any(successor not in loop for successor in successors):
                return f"may end early, at {block}"
    if loop not in analysis.counters.trips:
        return "has no counter: its condition depends on what its body computes"
    if loop.test is not loop.header and len(flow.successors[loop.header]) > 1:
        return "branches in its header"
    return None


def _walk_between(analysis: Analysis, first: Loop, second: Loop, across_loops: bool) -> Gap | None:
    flow = analysis.flow
    enclosing = flow.enclosing[first.header]
    gap = Gap([], [])
    block, is_join = first.merge, False
    while flow.enclosing[block] is enclosing and flow.position[block] <= second.span.start:
        if first.parent and block is first.parent.continue_target:
            break
        if block is second.header:
            return gap if is_join or len(second.entries) == 1 else None
        if block.heads_loop:
            break
        if not is_join:
            # Only the first loop's early exits, which are reported as such, may join the path.
            if sum(source not in first for source in flow.predecessors[block]) > bool(gap.blocks):
                break
            gap.statements.extend([phi] for phi in block.phis())
        gap.blocks.append(block)
        gap.statements.extend(_runs(analysis, block))
        if block.merge:
            header = block
        elif block.terminator.op == "OpBranch":
            (header,) = flow.successors[block]
        else:
            break
        if flow.position[header] < flow.position[block]:
            break
        is_join = header is block or (header.heads_loop and header is not second.header)
        if not is_join:
            block = header
        elif construct := _movable_construct(analysis, block, flow.merge_block(header), across_loops):
            gap.statements.append(construct)
            block = construct.merge
        else:
            break
    return None


def _runs(analysis: Analysis, block: Block) -> list[list[Instruction]]:
    """A block's statements one by one, except that a sampled image may not be parted from its uses."""
    runs: list[list[Instruction]] = []
    awaited: set[Instruction] = set()
    for instruction in block.statements():
        if not awaited:
            runs.append([])
        runs[-1].append(instruction)
        awaited.discard(instruction)
        if instruction.op == "OpSampledImage":
            awaited.update(analysis.values.users(instruction.id))
    return runs


def _movable_construct(analysis: Analysis, start: Block, merge: Block, across_loops: bool) -> Construct | None:
    """The blocks up to `merge`, if every path gets there. A loop with no counter might be waiting for something."""
    flow = analysis.flow
    blocks = flow.order[flow.position[start] + 1 : flow.position[merge]]
    loops = [analysis.nest.innermost[block] for block in blocks if block.heads_loop]
    if loops and not (across_loops and all(loop in analysis.counters.trips for loop in loops)):
        return None
    return Construct(start, blocks, merge) if flow.is_closed(start, merge) else None
