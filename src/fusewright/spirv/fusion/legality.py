"""Whether one more loop may join a chain of loops that will run as one."""

from __future__ import annotations

from collections.abc import Iterable

from fusewright.spirv.analysis.dependence import Conflict, Footprint, Reference, Tests
from fusewright.spirv.analysis.function import Analysis
from fusewright.spirv.analysis.loops import Loop
from fusewright.spirv.analysis.memory import EVERYTHING, Access
from fusewright.spirv.analysis.pressure import RegisterPressure
from fusewright.spirv.fusion.compatibility import Construct, Gap, Refusal, Statement, instructions_of
from fusewright.spirv.module import Block, Id, Instruction


class Chain:
    """A plan to fuse consecutive compatible loops. Adding a loop costs its own size, not the chain's.

    An iteration of the fused loop runs every loop's head, one test, and then each body in turn. Code between the
    loops is hoisted above them all if it can be, and otherwise sunk below them all. After a refusal the plan still
    holds for the loops that it has, but takes no more.
    """

    def __init__(self, analysis: Analysis, first: Loop, max_registers: int | None = None) -> None:
        self.analysis = analysis
        self.loops = [first]
        self.hoisted: list[Statement] = [self._invariant_head(first)]
        self.sunk: list[Statement] = []
        self.gap_blocks: list[Block] = []
        self.dropped: set[Instruction] = set()  # debug information about values that are no longer there in time
        self._max_registers = max_registers
        self._pressure = RegisterPressure(analysis, first) if max_registers is not None else None
        self._tests = Tests(analysis.evolution.symbols, first.depth, analysis.counters.trips[first])
        self._bodies = Footprint()  # accesses that keep in step with the iterations
        self._others = Footprint()  # those of heads and sunk code, which do not
        self._late: dict[Id, str] = {}  # values that exist only after the fused loop, and where each is from

    def extend(self, gap: Gap, loop: Loop) -> Refusal | None:
        """Add the loop that follows the last one across `gap`, or say why not."""
        last = self.loops[-1]
        between = [instruction for statement in gap.statements for instruction in instructions_of(statement)]
        if refusal := self._find_fence(last, between, loop):
            return refusal
        self._record(last)

        hoisted: list[Statement] = []
        sunk: list[Statement] = []
        for statement in gap.statements:
            instructions = instructions_of(statement)
            references = self._references(instructions)
            if cause := self._needs_late_value(self._work(statement)) or self._meets(references):
                sunk.append(statement)
                origin = cause if isinstance(cause, str) else self._describe_need(cause)
                self._late |= {each.id: origin for each in instructions if each.id}
                for reference in references:
                    self._others.add(reference)
            else:
                hoisted.append(statement)

        if refusal := self._find_dependence(loop) or self._check_pressure(loop):
            return refusal
        self.loops.append(loop)
        self.hoisted += [*hoisted, self._invariant_head(loop)]
        self.sunk += sunk
        early = (*(each for statement in hoisted for each in instructions_of(statement)), *loop.instructions())
        self.dropped.update(each for each in early if self._needs_late_value([each]))
        self.gap_blocks += gap.blocks
        return None

    def _find_fence(self, last: Loop, between: list[Instruction], loop: Loop) -> Refusal | None:
        accesses = self.analysis.accesses
        for instruction in (*last.instructions(), *between, *loop.instructions()):
            if any(access.region is EVERYTHING for access in accesses[instruction]):
                return Refusal(f"no access may move across {self._mention(instruction)}")
        for block in (*last.head, *loop.head):
            for instruction in block.instructions:
                if any(access.writes for access in accesses[instruction]):
                    return Refusal(f"a loop's condition writes memory, by {self._mention(instruction)}")
        return None

    def _invariant_head(self, loop: Loop) -> list[Instruction]:
        """What a head computes that is the same in each iteration. It runs at least once, so it can be hoisted."""
        evolution = self.analysis.evolution
        head = [instruction for block in loop.head for instruction in block.statements()]
        return [each for each in head if each.id and evolution.level(each.id, loop) < loop.depth]

    def _record(self, loop: Loop) -> None:
        hoisted = set(self._invariant_head(loop))
        origin = f"the result of {loop}"
        self._late |= {each.id: origin for each in loop.instructions() if each.id and each not in hoisted}
        for block in loop.blocks:
            for reference in self._references(block.instructions):
                (self._others if block in loop.head else self._bodies).add(reference)

    def _references(self, instructions: Iterable[Instruction]) -> list[Reference]:
        return [reference for instruction in instructions for reference in self.analysis.references(instruction)]

    def _work(self, statement: Statement) -> list[Instruction]:
        """Debug information moves by its own needs, but does not move a whole construct."""
        if not isinstance(statement, Construct):
            return statement
        return [each for each in instructions_of(statement) if not self.analysis.declarations.is_debug(each)]

    def _needs_late_value(self, instructions: Iterable[Instruction]) -> str | None:
        operands = (operand for instruction in instructions for operand in instruction.ids())
        return next((self._late[operand] for operand in operands if operand in self._late), None)

    def _meets(self, references: list[Reference]) -> Conflict | None:
        for reference in references:
            for footprint in (self._bodies, self._others):
                if conflict := footprint.conflict(reference, self._tests.meet):
                    return conflict
        return None

    def _find_dependence(self, loop: Loop) -> Refusal | None:
        for instruction in loop.instructions():
            if self.analysis.declarations.is_debug(instruction):
                continue
            if origin := self._needs_late_value([instruction]):
                return Refusal(f"{self._mention(instruction)} in {loop} has to wait for {origin}")
        for block in loop.blocks:
            for reference in self._references(block.instructions):
                test = self._tests.meet if block in loop.head else self._tests.overtake
                if conflict := self._bodies.conflict(reference, test):
                    return self._refuse(conflict, " in a later iteration" * (block not in loop.head))
                if conflict := self._others.conflict(reference, self._tests.meet):
                    return self._refuse(conflict, ", which cannot move ahead of the loops")
        return None

    def _check_pressure(self, loop: Loop) -> Refusal | None:
        if self._pressure is None or self._max_registers is None:
            return None
        self._pressure.add(loop)
        if self._pressure.registers <= self._max_registers:
            return None
        return Refusal(f"the fused loop would need {self._pressure.registers} registers, over {self._max_registers}")

    def _refuse(self, conflict: Conflict, when: str) -> Refusal:
        earlier, later = self._describe(conflict.earlier), self._describe(conflict.later)
        if not conflict.is_examined:
            return Refusal(f"{later} would have to be compared with too many other accesses")
        if conflict.earlier.region is not conflict.later.region:
            return Refusal(f"{later} may alias {earlier}")
        return Refusal(f"{later} may touch the same element as {earlier}{when}")

    def _describe_need(self, conflict: Conflict) -> str:
        return f"{self._describe(conflict.later)}, which has to follow {self._describe(conflict.earlier)}"

    def _describe(self, access: Access) -> str:
        name = self.analysis.memory.describe(access)
        return f"the {'write to' if access.writes else 'read of'} {name} by {self._mention(access.instruction)}"

    def _mention(self, instruction: Instruction) -> str:
        line = self.analysis.lines[instruction]
        text = f"OpStore {instruction.operands[0]}" if instruction.op == "OpStore" else str(instruction)
        if instruction.op == "OpFunctionCall":
            text += f" of {self.analysis.declarations.name(instruction.operands[0]).partition('(')[0]}"
        return f"{text} (line {line})" if line else text
