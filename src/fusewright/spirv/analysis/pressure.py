"""An estimate of the registers that a loop needs: the most values alive at once, whatever their size."""

from __future__ import annotations

from collections import Counter
from itertools import accumulate

from fusewright.spirv.analysis.function import Analysis
from fusewright.spirv.analysis.loops import Loop
from fusewright.spirv.module import Id


class RegisterPressure:
    """The pressure of a loop, or of the one that fusing several would give."""

    def __init__(self, analysis: Analysis, *loops: Loop) -> None:
        self._analysis = analysis
        self._lasting: set[object] = set()  # inputs and phis, which live through the whole loop
        self._peak = 0  # of temporaries; one body's are dead before the next body starts
        for loop in loops:
            self.add(loop)

    @property
    def registers(self) -> int:
        return len(self._lasting) + self._peak

    def add(self, loop: Loop) -> None:
        analysis = self._analysis
        values, blocks = analysis.values, loop.blocks
        phis = loop.header.phis()
        self._lasting.update(map(analysis.counters.sequence, phis))  # equal ones merge
        carried = set(phis)
        instructions = [each for each in loop.instructions() if each not in carried]
        position = {instruction: place for place, instruction in enumerate(instructions)}
        block_ends = {block: position[block.terminator] for block in blocks}
        last_use: dict[Id, int] = {}
        for instruction, place in position.items():
            for operand in instruction.ids():
                definition = values.definitions.get(operand)
                if definition is None or definition.op in ("OpLabel", "OpVariable") or definition in carried:
                    continue
                if definition not in position:
                    self._lasting.add(operand)
                    continue
                end, inner = place, analysis.nest.innermost[values.block[instruction]]
                while inner and values.block[definition] not in inner:  # needed again in the inner loop's next turn
                    end, inner = block_ends[inner.latch], inner.parent
                last_use[operand] = max(end, last_use.get(operand, 0))
        changes: Counter[int] = Counter()
        for value, end in last_use.items():
            start = position[values.definitions[value]]
            changes[start] += 1
            changes[max(start + 1, end)] -= 1
        self._peak = max([self._peak, *accumulate(changes[place] for place in sorted(changes))])
