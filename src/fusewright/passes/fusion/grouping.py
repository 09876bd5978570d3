"""Joins stages into kernels. `legality` says which may be, and the cost model which should."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import has_effects
from fusewright.ir.indexing import ZERO
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import extent
from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.targets import Target
from fusewright.passes.cost import fusion as cost
from fusewright.passes.fusion.legality import Footprint, Nest, Tiling
from fusewright.passes.fusion.merging import between_matrices
from fusewright.passes.fusion.refusals import Obstacle, Refusal
from fusewright.passes.fusion.stages import Repeat, Stage, Unit, pattern

_Why = tuple[Obstacle, Instruction | None]
_Verdict = tuple[int, Tiling | None] | Obstacle
_POSITION = operator.attrgetter("position")


@dataclass(eq=False, repr=False)
class Group:
    """Stages that form one kernel, whose loops merge by `tiling`, or a single unit of any other kind."""

    units: list[Unit]
    position: int
    grain: int = 1  # the finest that is legal
    tiling: Tiling | None = None
    stages: list[Stage] = field(default_factory=list)  # empty if nothing can join
    needed_by: Unit | None = None  # the first in a later group, after which it can no longer move
    refusals: list[Refusal] = field(default_factory=list)  # for each value that it reads from another group


def group(units: Sequence[Unit], target: Target, fuse: bool) -> list[Group]:
    if not fuse:
        return [Group([unit], position) for position, unit in enumerate(units)]
    grouping = _Grouping(target)
    for unit in units:
        grouping.add(unit)
    for (writer, reader), why in grouping.apart.items():
        if grouping.groups[writer] is not grouping.groups[reader]:  # a later stage may have joined the two
            grouping.groups[reader].refusals.append(Refusal(writer.instruction, reader.instruction, *why))
    return sorted(set(grouping.groups.values()), key=_POSITION)


class _Grouping:
    """A stage joins the last group that it needs, or any that nothing needs yet. Neither can close a cycle."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.groups: dict[Unit, Group] = {}
        self.apart: dict[tuple[Unit, Unit], _Why] = {}  # by writer and reader
        self._definers: dict[Buffer, Unit] = {}
        self._readers: dict[Buffer, list[Unit]] = {}
        self._last_small: list[Unit] = []
        self._last_effect: list[Unit] = []
        self._verdicts: dict[Hashable, _Verdict] = {}
        self._positions = itertools.count()

    def add(self, unit: Unit) -> None:
        writers = [self._definers[buffer] for buffer in unit.reads if buffer in self._definers]
        producers = self._groups_of(writers)
        earlier = [reader for buffer in unit.overwrites for reader in self._readers.get(buffer, ())]
        if has_effects(unit.instruction):
            earlier += self._last_effect
            self._last_effect = [unit]
        needed = list(dict.fromkeys([*producers, *self._groups_of(earlier)]))
        new = Group([unit], next(self._positions))
        refused: dict[Group, _Why] = {}
        if isinstance(unit, Stage) and not unit.updates:
            new.stages = [unit]
            new.grain = unit.finest_grain
            siblings = [self._readers[buffer][-1] for buffer in unit.reads if buffer in self._readers]
            refused = self._absorb(new, producers, self._groups_of([*siblings, *self._last_small]), needed)
            if unit.work <= cost.SMALL_WORK:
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
        return sorted(set(map(self.groups.__getitem__, units)), key=_POSITION, reverse=True)

    def _absorb(
        self, new: Group, producers: list[Group], siblings: list[Group], needed: list[Group]
    ) -> dict[Group, _Why]:
        """Gives the reason for each group that was tried in vain."""
        latest = max(needed, key=_POSITION, default=new)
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
            verdict = self._verdict(other, new)
            if isinstance(verdict, Obstacle):
                refused[other] = verdict, None
                continue
            if other.needed_by:
                new.position, new.needed_by = other.position, other.needed_by
            new.units, new.stages = [*other.units, *new.units], [*other.stages, *new.stages]
            new.grain, new.tiling = verdict
        return refused

    def _verdict(self, first: Group, second: Group) -> _Verdict:
        """Equal layers ask the same questions."""
        if not isinstance(second.stages[-1], Repeat):
            return _join(first, second, self._target)
        key = pattern([*first.stages, *second.stages])[0], len(first.stages), first.grain, second.grain
        if key not in self._verdicts:
            self._verdicts[key] = _join(first, second, self._target)
        return self._verdicts[key]


def _stands_alone(*units: Unit) -> _Why:
    """The reason when one of the units can share a kernel with nothing."""
    steps = [unit.instruction for unit in units if not isinstance(unit, Stage)]
    if not steps:
        return Obstacle.UPDATE, None
    return Obstacle.CONTROL_FLOW if any(steps[0].called()) else Obstacle.CALL, None


def _join(first: Group, second: Group, target: Target) -> _Verdict:
    """The grain and the tiling of one kernel made of both, or why there should be none."""
    stages = [*first.stages, *second.stages]
    if sum([stage.code_size for stage in stages]) > cost.KERNEL_CODE:
        return Obstacle.LENGTH
    written = {buffer for stage in stages for buffer in stage.writes}
    if len({buffer for stage in stages for buffer in stage.reads} - written) > cost.KERNEL_BUFFERS:
        return Obstacle.ARRAYS
    grain = _legal_grain(first, second)
    if isinstance(grain, Obstacle):
        obstacle = grain
    elif isinstance(tiling := _best_tiling(stages, grain, target), Obstacle):
        obstacle = tiling
    else:
        return grain, tiling
    works = [stage.work for stage in stages]
    return (1, None) if max(works) <= cost.SMALL_WORK and sum(works) <= 2 * cost.SMALL_WORK else obstacle


def _legal_grain(first: Group, second: Group) -> int | Obstacle:
    grain = math.gcd(first.grain, second.grain)
    if grain < cost.FEWEST_RUNS:
        return _without_rows(first, second)
    writers = {buffer: stage.nest for stage in first.stages for buffer in stage.writes if stage.nest}
    if any(buffer in writers for stage in second.stages for buffer in stage.reads_before_loop()):
        return Obstacle.ACROSS
    if not any(buffer in writers for stage in second.stages for buffer in stage.reads):
        grain = math.gcd(grain, _sibling_grain(first, second))
    elif all(any(map(_sums_long_columns, _nests(each.stages))) for each in (first, second)):
        return Obstacle.ACROSS
    for nest in _nests(second.stages):
        grain = nest.grain_after(writers, grain)
    return grain if grain >= cost.FEWEST_RUNS else Obstacle.ACROSS


def _sums_long_columns(nest: Nest) -> bool:
    """On its own, such a loop is cut into blocks of rows. Two in turn would each go down the matrix strip by strip."""
    columns = nest.loop.axes[-1]
    return not nest.contraction and any(
        isinstance(load, ir.Load)
        and load.index.stride(columns) == 1
        and load.index.stride(inner.axes[-1]) == columns.extent
        for inner in nest.loop.body
        if isinstance(inner, ir.Map) and inner.reductions and extent(inner.axes) * columns.extent >= cost.CUT_ELEMENTS
        for load in inner.body
    )


def _best_tiling(stages: Sequence[Stage], grain: int, target: Target) -> Tiling | Obstacle:
    nests = _nests(stages)
    has_contraction = any(nest.contraction for nest in nests)
    read = {buffer for stage in stages for buffer in stage.reads}
    passed = [buffer for stage in stages for buffer in stage.writes if buffer in read]
    tiling = Tiling(between_matrices(nests, grain))
    if tiling.grain < grain:
        tiling = _through_matrices(stages, passed, grain, tiling.grain, target) or tiling
    elif blocks := next((nest.blocks for nest in nests if nest.blocks and not grain % nest.blocks.runs), None):
        tiling = Tiling(*blocks)
    if tiling.grain < cost.FEWEST_RUNS or not tiling.suits(nests):
        return Obstacle.CONTRACTION if has_contraction else Obstacle.TOTAL
    run_bytes = sum(buffer.byte_size for buffer in passed) // tiling.grain
    return tiling if tiling.height > 1 or cost.runs_pay(target, tiling.grain, run_bytes) else Obstacle.CACHE


def _through_matrices(
    stages: Sequence[Stage], passed: Sequence[Buffer], grain: int, matrices: int, target: Target
) -> Tiling | None:
    """Tiles that each have some rows of a matrix."""
    nests = [nest for nest in _nests(stages) if nest.contraction]
    contractions = [nest.contraction for nest in nests if nest.contraction]
    rows = [found.leading_rows for found in contractions]
    runs = math.gcd(grain, *rows)
    # What passes among the other stages shrinks further, to one run.
    held = {buffer for nest in nests for buffer in (*nest.effects.reads, *nest.effects.writes)}
    products = cost.Products(
        matrices=matrices,
        runs=runs // matrices,
        rows=min(rows) // runs,
        run_bytes=sum(buffer.byte_size for buffer in passed if buffer in held) // runs,
        factor_bytes=sum(found.along_bytes for found in contractions),
        depth=contractions[0].depth,
        source_bytes=contractions[0].factors_bytes,
    )
    height = cost.tile_height(target, products)
    return Tiling(runs, height, matrices) if height else None


def _nests(stages: Sequence[Stage]) -> list[Nest]:
    return [stage.nest for stage in stages if stage.nest]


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
    if shared is None or nest.contraction or theirs[shared].contraction or shared.size * 2 < nest.extent:
        return 1
    mine, other = (_walking_grain(reader, shared) for reader in (nest, theirs[shared]))
    is_alike = mine == other and nest.finest_grain == theirs[shared].finest_grain
    if mine == 1:  # two stencils, whose rows would drift apart if they differed in length
        is_alike = is_alike and nest.loop.axes[0].extent == theirs[shared].loop.axes[0].extent
    return nest.finest_grain if is_alike else math.gcd(mine, other)


def _walking_grain(nest: Nest, buffer: Buffer) -> int:
    return nest.reading_grain(buffer, Footprint(ZERO, buffer.size))
