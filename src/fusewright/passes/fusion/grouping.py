"""Joins stages into kernels. `merging` says what is legal; this says what pays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import has_effects
from fusewright.ir.indexing import ZERO
from fusewright.ir.kernel.ir import Buffer
from fusewright.passes.fusion.merging import Footprint, Nest, allowed_grain
from fusewright.passes.fusion.refusals import Obstacle, Refusal
from fusewright.passes.fusion.stages import Stage, Unit

_SMALL_WORK = 1 << 17  # too little to share among threads, so such stages may simply follow one another
_SMALL_KERNEL_WORK = 1 << 18
_COARSEST_GRAIN = 8
_PLENTY_OF_TASKS = 16
_LOCAL_BYTES = 1 << 18
_KERNEL_CODE = 1200
_KERNEL_BUFFERS = 64

_Why = tuple[Obstacle, Instruction | None]


@dataclass(eq=False)
class Group:
    """Stages that form one kernel, whose loops merge at `grain`, or a single unit of any other kind."""

    units: list[Unit]
    position: int
    grain: int
    stages: list[Stage] = field(default_factory=list)  # empty if nothing can join
    needed_by: Unit | None = None  # the first in a later group, after which it can no longer move
    refusals: list[Refusal] = field(default_factory=list)  # for each value that it reads from another group


def group(units: Sequence[Unit], fuse: bool) -> list[Group]:
    if not fuse:
        return [Group([unit], position, 1) for position, unit in enumerate(units)]
    grouping = _Grouping()
    for unit in units:
        grouping.add(unit)
    for (writer, reader), why in grouping.apart.items():
        if grouping.groups[writer] is not grouping.groups[reader]:  # a later stage may have joined the two
            grouping.groups[reader].refusals.append(Refusal(writer.instruction, reader.instruction, *why))
    return sorted(set(grouping.groups.values()), key=lambda found: found.position)


class _Grouping:
    """A stage joins the last group that it needs, or any that nothing needs yet. Neither can close a cycle."""

    def __init__(self) -> None:
        self.groups: dict[Unit, Group] = {}
        self.apart: dict[tuple[Unit, Unit], _Why] = {}  # by writer and reader
        self._definers: dict[Buffer, Unit] = {}
        self._readers: dict[Buffer, list[Unit]] = {}
        self._last_small: list[Unit] = []
        self._last_effect: list[Unit] = []
        self._positions = itertools.count()

    def add(self, unit: Unit) -> None:
        writers = [self._definers[buffer] for buffer in unit.reads if buffer in self._definers]
        producers = self._groups_of(writers)
        earlier = [reader for buffer in unit.overwrites for reader in self._readers.get(buffer, ())]
        if has_effects(unit.instruction):
            earlier += self._last_effect
            self._last_effect = [unit]
        needed = list(dict.fromkeys([*producers, *self._groups_of(earlier)]))
        new = Group([unit], next(self._positions), 1)
        refused: dict[Group, _Why] = {}
        if isinstance(unit, Stage) and not unit.updates:
            new.stages = [unit]
            new.grain = unit.nest.extent if unit.nest else 1
            siblings = [self._readers[buffer][-1] for buffer in unit.reads if buffer in self._readers]
            refused = self._absorb(new, producers, self._groups_of([*siblings, *self._last_small]), needed)
            if unit.work <= _SMALL_WORK:
                self._last_small = [unit]
        self.groups.update(dict.fromkeys(new.units, new))
        for writer in writers:
            if (apart := self.groups[writer]) is not new:
                self.apart[writer, unit] = refused.get(apart) or _stands_alone(writer, unit)
        for other in needed:
            other.needed_by = other.needed_by or unit
        self._definers.update(dict.fromkeys(unit.writes, unit))
        for buffer in unit.reads:
            self._readers.setdefault(buffer, []).append(unit)

    def _groups_of(self, units: Sequence[Unit]) -> list[Group]:
        return sorted({self.groups[unit] for unit in units}, key=lambda found: -found.position)

    def _absorb(
        self, new: Group, producers: list[Group], siblings: list[Group], needed: list[Group]
    ) -> dict[Group, _Why]:
        """Gives the reason for each group that was tried in vain."""
        latest = max(needed, key=lambda found: found.position, default=new)
        refused: dict[Group, _Why] = {}
        for other in dict.fromkeys([*producers, *siblings]):
            alone = len(new.units) == 1
            if not other.stages or not (alone or other in producers) or other.position > new.position:
                continue
            is_last_need = alone and (not needed or other.position >= latest.position)
            if other.needed_by and not is_last_need:
                obstacle, third = (Obstacle.ORDER, latest.units[-1]) if alone else (Obstacle.JOINED, other.needed_by)
                refused[other] = obstacle, third.instruction
                continue
            verdict = _joint_grain(other, new)
            if isinstance(verdict, Obstacle):
                refused[other] = verdict, None
                continue
            if other.needed_by:
                new.position, new.needed_by = other.position, other.needed_by
            new.units, new.stages = [*other.units, *new.units], [*other.stages, *new.stages]
            new.grain = verdict
        return refused


def _stands_alone(*units: Unit) -> _Why:
    """The reason when one of the units can share a kernel with nothing."""
    steps = [unit.instruction.opcode for unit in units if not isinstance(unit, Stage)]
    if not steps:
        return Obstacle.UPDATE, None
    return Obstacle.CONTROL_FLOW if steps[0] in ("while", "conditional") else Obstacle.CALL, None


def _joint_grain(first: Group, second: Group) -> int | Obstacle:
    """The grain of one kernel made of both, or why there should be none."""
    stages = [*first.stages, *second.stages]
    if sum(stage.code_size for stage in stages) > _KERNEL_CODE:
        return Obstacle.LENGTH
    written = {buffer for stage in stages for buffer in stage.writes}
    if len({buffer for stage in stages for buffer in stage.reads} - written) > _KERNEL_BUFFERS:
        return Obstacle.ARRAYS
    works = [stage.work for stage in stages]
    verdict = _merged_grain(first, second, stages)
    if isinstance(verdict, Obstacle) and max(works) <= _SMALL_WORK and sum(works) <= _SMALL_KERNEL_WORK:
        return 1
    return verdict


def _merged_grain(first: Group, second: Group, stages: Sequence[Stage]) -> int | Obstacle:
    grain = math.gcd(first.grain, second.grain)
    if grain < _COARSEST_GRAIN:
        return _without_rows(first, second)
    writers = {buffer: stage.nest for stage in first.stages for buffer in stage.writes if stage.nest}
    passed = [buffer for stage in second.stages for buffer in stage.reads if buffer in writers]
    if not passed:
        grain = math.gcd(grain, _sibling_grain(first, second))
    for stage in second.stages:
        assert stage.nest  # or its group's grain would be 1
        reads_early = any(buffer in writers for buffer in stage.reads_before_loop)
        grain = 1 if reads_early else math.gcd(grain, stage.nest.grain_after(writers))
    if grain < _COARSEST_GRAIN:
        return Obstacle.ACROSS
    grain = allowed_grain([stage.nest for stage in stages if stage.nest], grain)
    if grain < _COARSEST_GRAIN:
        return Obstacle.CONTRACTION if any(stage.nest and stage.nest.matrices for stage in stages) else Obstacle.TOTAL
    read = {buffer for stage in stages for buffer in stage.reads}
    passing = sum(buffer.byte_size for stage in stages for buffer in stage.writes if buffer in read)
    if grain < _PLENTY_OF_TASKS and passing > _LOCAL_BYTES * grain:
        return Obstacle.CACHE
    return grain


def _without_rows(*groups: Group) -> Obstacle:
    if any(found.grain == 1 and len(found.stages) > 1 for found in groups):
        return Obstacle.SMALL
    is_single = any(next(found.stages[0].instruction.shape.leaves()).size == 1 for found in groups)
    return Obstacle.TOTAL if is_single else Obstacle.ROWS


def _sibling_grain(first: Group, second: Group) -> int:
    """The grain at which the two go through their largest common input together."""
    theirs = {buffer: stage.nest for stage in first.stages if stage.nest for buffer in stage.nest.effects.loads}
    nest = second.stages[-1].nest
    assert nest
    shared = max((buffer for buffer in nest.effects.loads if buffer in theirs), key=lambda b: b.size, default=None)
    if shared is None or nest.matrices or theirs[shared].matrices or shared.size * 2 < nest.extent:
        return 1
    mine, other = (_walking_grain(reader, shared) for reader in (nest, theirs[shared]))
    return nest.extent if mine == other and nest.extent == theirs[shared].extent else math.gcd(mine, other)


def _walking_grain(nest: Nest, buffer: Buffer) -> int:
    return nest.reading_grain(buffer, Footprint(ZERO, buffer.size))
