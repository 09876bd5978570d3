"""All the analyses of one function, each made when it is first needed."""

from __future__ import annotations

from functools import cached_property

from fusewright.spirv.analysis.control_flow import ControlFlow
from fusewright.spirv.analysis.counters import Counters
from fusewright.spirv.analysis.declarations import Declarations
from fusewright.spirv.analysis.dependence import Reference
from fusewright.spirv.analysis.evolution import EXACT, Evolution
from fusewright.spirv.analysis.locations import line_number, markers_in_force
from fusewright.spirv.analysis.loops import Loop, LoopNest
from fusewright.spirv.analysis.memory import Access, Memory
from fusewright.spirv.analysis.values import Values
from fusewright.spirv.module import Block, Function, Instruction, Module

_MOST_SPECULATED = 24  # instructions


class Analysis:
    """What is known of a function in a valid module. Any change to the function makes it stale."""

    def __init__(self, memory: Memory, function: Function) -> None:
        self.memory = memory
        self.declarations = memory.declarations
        self.function = function
        self.flow = ControlFlow(function)

    @cached_property
    def values(self) -> Values:
        return Values(self.function)

    @cached_property
    def nest(self) -> LoopNest:
        return LoopNest(self.flow)

    @property
    def loops(self) -> list[Loop]:
        """The loops, in the order of their headers in the binary. Only shaders are known to have structured ones."""
        return self.nest.loops if self.declarations.is_structured else []

    def loop_at(self, header: Block) -> Loop:
        """The loop that a block heads. This finds a loop of an earlier analysis again."""
        return next(loop for loop in self.loops if loop.header is header)

    @cached_property
    def accesses(self) -> dict[Instruction, list[Access]]:
        definitions = self.values.definitions
        return {
            instruction: self.memory.accesses(instruction, definitions)
            for block in self.flow.order
            for instruction in block.instructions
        }

    @cached_property
    def counters(self) -> Counters:
        return Counters(Evolution(self.memory, self.flow, self.values, self.nest, self.accesses))

    @property
    def evolution(self) -> Evolution:
        return self.counters.evolution

    @cached_property
    def lines(self) -> dict[Instruction, int | None]:
        """The source line of each instruction."""
        return {
            instruction: line_number(self.declarations, markers)
            for block in self.function.blocks
            for instruction, markers in markers_in_force(self.declarations, block)
        }

    def work(self, block: Block) -> list[Instruction]:
        """A block's statements, but for debug information."""
        return [each for each in block.statements() if not self.declarations.is_debug(each)]

    def can_speculate(self, block: Block) -> bool:
        """Whether a block may as well run where it would not have: it is short, and can neither fail nor be seen."""
        work, definitions = self.work(block), self.values.definitions
        is_short = len(work) <= _MOST_SPECULATED and not block.phis()
        return is_short and all(self.memory.is_harmless(instruction, definitions) for instruction in work)

    def involves_others(self, instruction: Instruction) -> bool:
        """Whether it may matter what other invocations are doing meanwhile, as it does to a vote or to a lock."""
        return any(
            access.region.is_coherent or (access.writes and not access.region.is_own)
            for access in self.accesses[instruction]
        )

    def references(self, instruction: Instruction) -> list[Reference]:
        """An instruction's accesses, with their subscripts as expressions."""
        accesses = self.accesses[instruction]
        if not accesses:
            return []
        evolution, block = self.evolution, self.values.block[instruction]
        loop = self.nest.innermost[block]
        # A loop's head also runs after the last iteration, where the expressions that vary no longer hold.
        too_deep = loop.depth if loop and block in loop.head else None
        references = []
        for access in accesses:
            subscripts = [
                evolution.subscript(index, loop) if index and evolution.level(index, loop) != too_deep else None
                for index in access.path
            ]
            bits = min((each.bits for each in subscripts if each), default=EXACT)
            references.append(Reference(access, tuple(each.value if each else None for each in subscripts), bits))
        return references


def analyse(module: Module, function: Function, *, assume_no_aliasing: bool = False) -> Analysis:
    """Analyse one function, which must have a body, of a valid module."""
    return Analysis(Memory(Declarations(module), assume_no_aliasing), function)
