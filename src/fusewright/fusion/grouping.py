"""Joins stages into kernels. `loops.merging` says what is legal; this says what pays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from fusewright.fusion.stages import Stage, Unit
from fusewright.hlo.queries import has_effects
from fusewright.indexing import ZERO
from fusewright.loops.ir import Buffer
from fusewright.loops.merging import Footprint, Nest, allowed_grain

_SMALL_WORK = 1 << 17  # too little to share among threads, so such stages may simply follow one another
_SMALL_KERNEL_WORK = 1 << 18
_COARSEST_GRAIN = 8
_PLENTY_OF_TASKS = 16
_LOCAL_BYTES = 1 << 18
_KERNEL_CODE = 1200
_KERNEL_BUFFERS = 64


@dataclass(eq=False)
class Group:
    """Stages that form one kernel, whose loops merge at `grain`, or a single unit of any other kind."""

    units: list[Unit]
    position: int
    grain: int
    stages: list[Stage] = field(default_factory=list)  # empty if nothing can join
    is_needed: bool = False  # by a later group, so that it can no longer move
    refusal: str = ""  # why its first stage did not join the kernel that it reads from


def group(units: Sequence[Unit]) -> list[Group]:
    grouping = _Grouping()
    for unit in units:
        grouping.add(unit)
    return sorted(set(grouping.groups.values()), key=lambda found: found.position)


class _Grouping:
    """A stage joins the last group that it needs, or any that nothing needs yet. Neither can close a cycle."""

    def __init__(self) -> None:
        self.groups: dict[Unit, Group] = {}
        self._definers: dict[Buffer, Unit] = {}
        self._readers: dict[Buffer, list[Unit]] = {}
        self._last_small: list[Unit] = []
        self._last_effect: list[Unit] = []
        self._positions = itertools.count()

    def add(self, unit: Unit) -> None:
        producers = self._groups_of([self._definers[buffer] for buffer in unit.reads if buffer in self._definers])
        earlier = [reader for buffer in unit.overwrites for reader in self._readers.get(buffer, ())]
        if has_effects(unit.instruction):
            earlier += self._last_effect
            self._last_effect = [unit]
        needed = list(dict.fromkeys([*producers, *self._groups_of(earlier)]))
        new = Group([unit], next(self._positions), 1)
        if isinstance(unit, Stage) and not unit.updates:
            new.stages = [unit]
            new.grain = unit.nest.extent if unit.nest else 1
            siblings = [self._readers[buffer][-1] for buffer in unit.reads if buffer in self._readers]
            self._absorb(new, producers, self._groups_of([*siblings, *self._last_small]), needed)
            if unit.work <= _SMALL_WORK:
                self._last_small = [unit]
        self.groups.update(dict.fromkeys(new.units, new))
        for other in needed:
            other.is_needed = True
        self._definers.update(dict.fromkeys(unit.writes, unit))
        for buffer in unit.reads:
            self._readers.setdefault(buffer, []).append(unit)

    def _groups_of(self, units: Sequence[Unit]) -> list[Group]:
        return sorted({self.groups[unit] for unit in units}, key=lambda found: -found.position)

    def _absorb(self, new: Group, producers: list[Group], siblings: list[Group], needed: list[Group]) -> None:
        latest = max((other.position for other in needed), default=-1)
        refusal = ""
        for other in dict.fromkeys([*producers, *siblings]):
            alone = len(new.units) == 1
            if not other.stages or not (alone or other in producers):
                continue
            if (other.is_needed and not (alone and other.position >= latest)) or other.position > new.position:
                verdict: int | str = "another kernel has to run between them"
            else:
                verdict = _joint_grain(other, new)
            if isinstance(verdict, str):
                refusal = refusal or (verdict if other in producers else "")
                continue
            if other.is_needed:
                new.position, new.is_needed = other.position, True
            new.units, new.stages = [*other.units, *new.units], [*other.stages, *new.stages]
            new.grain, new.refusal = verdict, other.refusal
        if len(new.units) == 1:
            new.refusal = refusal


def _joint_grain(first: Group, second: Group) -> int | str:
    """The grain of one kernel made of both, or why there should be none."""
    stages = [*first.stages, *second.stages]
    if sum(stage.code_size for stage in stages) > _KERNEL_CODE:
        return "the kernel would be too long"
    written = {buffer for stage in stages for buffer in stage.writes}
    if len({buffer for stage in stages for buffer in stage.reads} - written) > _KERNEL_BUFFERS:
        return "the kernel would read too many arrays"
    works = [stage.work for stage in stages]
    verdict = _merged_grain(first, second, stages)
    if isinstance(verdict, str) and max(works) <= _SMALL_WORK and sum(works) <= _SMALL_KERNEL_WORK:
        return 1
    return verdict


def _merged_grain(first: Group, second: Group, stages: Sequence[Stage]) -> int | str:
    grain = math.gcd(first.grain, second.grain)
    if grain < _COARSEST_GRAIN:
        return "their loops have too few rows in common"
    writers = {buffer: stage.nest for stage in first.stages for buffer in stage.writes if stage.nest}
    passed = [buffer for stage in second.stages for buffer in stage.reads if buffer in writers]
    if not passed:
        grain = math.gcd(grain, _sibling_grain(first, second))
    for stage in second.stages:
        assert stage.nest  # or its group's grain would be 1
        reads_early = any(buffer in writers for buffer in stage.reads_before_loop)
        grain = 1 if reads_early else math.gcd(grain, stage.nest.grain_after(writers))
    if grain < _COARSEST_GRAIN:
        return "it reads across the rows that the other writes"
    grain = allowed_grain([stage.nest for stage in stages if stage.nest], grain)
    if grain < _COARSEST_GRAIN:
        return "a contraction needs whole matrices to tile"
    read = {buffer for stage in stages for buffer in stage.reads}
    passing = sum(buffer.byte_size for stage in stages for buffer in stage.writes if buffer in read)
    if grain < _PLENTY_OF_TASKS and passing > _LOCAL_BYTES * grain:
        return "their rows are too long to stay in cache, and too few to share among threads"
    return grain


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
