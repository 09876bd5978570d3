"""The units that are ordered and grouped: stages of loops, and steps that no kernel can take in."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size, effects, is_pure, work
from fusewright.ir.kernel.cloning import rebind
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.passes.fusion.legality import Nest


class Unit:
    """Reads some buffers and defines others."""

    def __init__(self, instruction: Instruction, reads: Sequence[Buffer], writes: Sequence[Buffer]) -> None:
        self.instruction = instruction
        self.reads = list(reads)
        self.writes = list(writes)
        self.overwrites: list[Buffer] = []  # whose memory it would take over, if their other readers ran first


class Stage(Unit):
    """The statements that compute one stored instruction. An update changes only part of what it starts from."""

    def __init__(
        self,
        instruction: Instruction,
        statements: list[Statement],
        writes: Sequence[Buffer],
        updates: dict[Buffer, Buffer],
        local: Sequence[Buffer],
    ) -> None:
        done = effects(statements)
        reads = [buffer for buffer in done.loads if buffer not in local]
        super().__init__(instruction, [*reads, *(old for old in updates.values() if old not in reads)], writes)
        self.kind = object()  # which its repeats have too
        self._renamed: Mapping[Buffer, Buffer] = {}
        self._statements = statements
        self.updates = updates
        self.overwrites = list(updates.values())
        self.work = work(statements)
        self.code_size = code_size(statements)
        loops = [statement for statement in statements if not is_pure(statement)]
        only = loops[0] if len(loops) == 1 else None
        self.nest = Nest(only) if isinstance(only, ir.Map) else None
        self.reads_before_loop = [statement.buffer for statement in statements if isinstance(statement, ir.Load)]

    @property
    def is_repeat(self) -> bool:
        return bool(self._renamed)

    def repeated(self, instruction: Instruction, renamed: Mapping[Buffer, Buffer]) -> Stage:
        """The same work on other buffers. Its statements are written only if they are asked for."""
        new = copy.copy(self)
        new.instruction, new._renamed = instruction, renamed
        new.reads, new.writes = [renamed.get(x, x) for x in self.reads], [renamed[x] for x in self.writes]
        new.updates = {renamed[result]: renamed[old] for result, old in self.updates.items()}
        new.overwrites = list(new.updates.values())
        new.nest = self.nest and self.nest.over(renamed)
        new.reads_before_loop = [renamed.get(x, x) for x in self.reads_before_loop]
        return new

    def statements(self) -> list[Statement]:
        if not self.is_repeat:
            return self._statements
        local = {x: Buffer(x.dtype, x.size, x.name) for x in effects(self._statements).writes}
        return rebind(self._statements, {**local, **self._renamed})


def pattern(stages: Sequence[Stage]) -> tuple[Hashable, dict[Buffer, int]]:
    """Equal for lists of stages that differ only in their buffers, and a number for each of those."""
    numbers: dict[Buffer, int] = {}
    wiring = [numbers.setdefault(buffer, len(numbers)) for stage in stages for buffer in (*stage.reads, *stage.writes)]
    return (*[stage.kind for stage in stages], *wiring), numbers
