"""All the analyses of one function, each made when it is first needed."""

from __future__ import annotations

from functools import cached_property

from fusewright.spirv.analysis.control_flow import ControlFlow
from fusewright.spirv.analysis.declarations import Declarations
from fusewright.spirv.analysis.dependence import Reference
from fusewright.spirv.analysis.evolution import EXACT, Evolution
from fusewright.spirv.analysis.loops import Loop, LoopNest
from fusewright.spirv.analysis.memory import Access, Memory
from fusewright.spirv.analysis.values import Values
from fusewright.spirv.module import Block, Function, Instruction, Module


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
    def evolution(self) -> Evolution:
        return Evolution(self.memory, self.flow, self.values, self.nest, self.accesses)

    @cached_property
    def lines(self) -> dict[Instruction, Instruction | None]:
        """The OpLine in force at each instruction."""
        lines = {}
        for block in self.function.blocks:
            current = None
            for instruction in (block.label, *block.instructions):
                if instruction.lines:
                    current = instruction.lines[-1] if instruction.lines[-1].op == "OpLine" else None
                lines[instruction] = current
        return lines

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
