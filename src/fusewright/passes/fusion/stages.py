"""The units that are ordered and grouped: stages of loops, and steps that no kernel can take in."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size, effects, is_pure, work
from fusewright.ir.kernel.cloning import rebind
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.passes.fusion.legality import Nest


class Unit:
    """Reads some buffers and defines others."""

    def __init__(self, instruction: Instruction, reads: Iterable[Buffer], writes: Iterable[Buffer]) -> None:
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
        self._statements = statements
        self.updates = updates
        self.overwrites = list(updates.values())
        self.work = work(statements)
        self.code_size = code_size(statements)
        loops = [statement for statement in statements if not is_pure(statement)]
        only = loops[0] if len(loops) == 1 else None
        self.nest = Nest(only) if isinstance(only, ir.Map) else None
        self.finest_grain = self.nest.finest_grain if self.nest else 1

    def reads_before_loop(self) -> list[Buffer]:
        return [statement.buffer for statement in self._statements if isinstance(statement, ir.Load)]

    def statements(self) -> list[Statement]:
        return self._statements


class Repeat(Stage):
    """Another stage's work on other buffers. Its loops are written only if they are asked for."""

    def __init__(self, model: Stage, instruction: Instruction, renamed: Mapping[Buffer, Buffer]) -> None:
        Unit.__init__(
            self, instruction, map(renamed.get, model.reads, model.reads), map(renamed.__getitem__, model.writes)
        )
        self._model, self._renamed = model, renamed
        self.kind, self.work, self.code_size = model.kind, model.work, model.code_size
        self.finest_grain = model.finest_grain
        self.updates = {renamed[result]: renamed[old] for result, old in model.updates.items()}
        self.overwrites = list(self.updates.values())

    @functools.cached_property
    def nest(self) -> Nest | None:  # type: ignore[override]
        return self._model.nest and self._model.nest.over(self._renamed)

    def reads_before_loop(self) -> list[Buffer]:
        return [self._renamed.get(x, x) for x in self._model.reads_before_loop()]

    def statements(self) -> list[Statement]:
        local = {x: Buffer(x.dtype, x.size, x.name) for x in effects(self._model.statements()).writes}
        return rebind(self._model.statements(), {**local, **self._renamed})


def pattern(stages: Sequence[Stage]) -> tuple[Hashable, dict[Buffer, int]]:
    """Equal for lists of stages that differ only in their buffers, and a number for each of those."""
    numbers: dict[Buffer, int] = {}
    wiring = [numbers.setdefault(buffer, len(numbers)) for stage in stages for buffer in (*stage.reads, *stage.writes)]
    return (*[stage.kind for stage in stages], *wiring), numbers
