"""The structured loops of a function, and how they nest."""

from __future__ import annotations

from collections.abc import Iterator

from fusewright.spirv.analysis.control_flow import ControlFlow
from fusewright.spirv.module import Block, Instruction


class Loop:
    """One loop.

    `test` is the block that decides whether to go round again, if that is the first or the last thing an iteration
    does. In the first case `head` holds the blocks from the header to it, which run once more than the body.
    """

    def __init__(self, flow: ControlFlow, header: Block, parent: Loop | None) -> None:
        self._flow = flow
        self.header = header
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 1
        self.control = header.instructions[-2]
        self.merge = flow.merge_block(header)
        self.continue_target = flow.blocks[self.control.operands[1]]
        self.span = range(flow.position[header], flow.position[self.merge])
        self.entries = [block for block in flow.predecessors[header] if block not in self]
        self.latch = next(block for block in flow.predecessors[header] if block in self)
        self.head = self._find_head()
        self.test = self.head[-1] if self.head else self.latch if self._is_test(self.latch) else None

    def _is_test(self, block: Block) -> bool:
        successors = self._flow.successors[block]
        selects = block is not self.header and block.merge
        return len(successors) == 2 and self.merge in successors and not selects

    def _find_head(self) -> list[Block]:
        head = [self.header]
        while head[-1] is not self.latch:
            block = head[-1]
            if self._is_test(block):
                return head
            if block.terminator.op != "OpBranch":
                break
            (following,) = self._flow.successors[block]
            if following.merge or following not in self or len(self._flow.predecessors[following]) > 1:
                break
            head.append(following)
        return []

    @property
    def preheader(self) -> Block | None:
        """The block that alone leads into the loop and nowhere else, if there is one."""
        if len(self.entries) != 1:
            return None
        (entry,), enclosing = self.entries, self._flow.enclosing
        is_plain = entry.terminator.op == "OpBranch" and not entry.merge
        is_continued_to = self.parent is not None and self.parent.continue_target is self.header
        is_beside = entry in enclosing and enclosing[entry] is enclosing[self.header]
        return entry if is_plain and is_beside and not is_continued_to else None

    @property
    def blocks(self) -> list[Block]:
        """All of its blocks, those of inner loops too, in structured order."""
        return self._flow.order[self.span.start : self.span.stop]

    def instructions(self) -> Iterator[Instruction]:
        for block in self.blocks:
            yield from block.instructions

    def __contains__(self, block: Block) -> bool:
        return self._flow.position.get(block, -1) in self.span

    def __repr__(self) -> str:
        return f"loop {self.header.id}"


class LoopNest:
    def __init__(self, flow: ControlFlow) -> None:
        self.innermost: dict[Block, Loop | None] = {}
        self.children: dict[Loop | None, list[Loop]] = {None: []}  # in the order in which they run
        loop: Loop | None = None
        for block in flow.order:
            while loop and block not in loop:
                loop = loop.parent
            if block.heads_loop:
                loop = Loop(flow, block, loop)
                self.children[loop.parent].append(loop)
                self.children[loop] = []
            self.innermost[block] = loop
        by_header = {loop.header: loop for loop in self.children if loop}
        self.loops = [by_header[block] for block in flow.blocks.values() if block in by_header]  # in binary order
