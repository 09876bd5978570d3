"""Finds the launches that can form one wavefront."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import Effects, code_size, effects, is_pure, walk, work
from fusewright.ir.kernel.cloning import rebind
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.ir.program.steps import Launch
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import stencils as cost
from fusewright.passes.schedule.cpu.guards import split_at_guards
from fusewright.passes.schedule.cpu.wavefronts.rows import Sweep, sweeps_of


class Member:
    """A launch, with its statements over the program's own buffers."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        has_grid = any(buffer.size >= cost.SMALLEST_GRID for buffer in launch.args)
        self.is_large = has_grid and work(launch.kernel.body) >= cost.SWEEP_WORK

    @cached_property
    def is_plain(self) -> bool:
        """Only loops of independent elements, so that no order of theirs could change a sum."""
        return all(
            is_pure(statement)
            or isinstance(statement, ir.Store)
            or (isinstance(statement, ir.Map) and not statement.reductions)
            for statement in walk(self.launch.kernel.body)
        )

    @cached_property
    def body(self) -> list[Statement]:
        kernel, args = self.launch.kernel, self.launch.args
        return split_at_guards(rebind(kernel.body, dict(zip(kernel.params, args))), args)

    @cached_property
    def before(self) -> list[Statement]:
        return list(filter(is_pure, self.body))

    @cached_property
    def loops(self) -> dict[ir.Map, Effects]:
        """A lone store, such as a corner's, is a loop of one step."""
        loops = (s if isinstance(s, ir.Map) else ir.Map((ir.axis(1),), [s]) for s in self.body if not is_pure(s))
        return {loop: effects([loop]) for loop in loops}

    @cached_property
    def pitches(self) -> dict[Buffer, int]:
        """For each array that it writes by long rows: their length."""
        found = {}
        for loop, done in self.loops.items():
            for buffer, (index, *_) in done.stores.items():
                if (pitch := index.stride(loop.axes[0]) or 0) >= cost.SHORTEST_ROW:
                    found[buffer] = pitch
        return found

    @cached_property
    def keeps_to_rows(self) -> bool:
        """Its locals stay inside one loop, and no large loop would be better with lanes or tiles across rows."""
        touched = Counter(buffer for done in self.loops.values() for buffer in {*done.reads, *done.writes})
        if any(count > 1 and buffer not in self.launch.args for buffer, count in touched.items()):
            return False
        return not any(
            0 < abs(index.stride(loop.axes[0]) or 0) < max(map(abs, index.terms.values()), default=0)
            for loop, done in self.loops.items()
            for indices in done.loads.values()
            for index in indices
        )

    def commutes_with(self, others: Iterable[Member]) -> bool:
        mine = self.launch
        return all(
            set(mine.writes).isdisjoint(other.launch.args) and set(mine.args).isdisjoint(other.launch.writes)
            for other in others
        )


class Plan(NamedTuple):
    sweeps: list[Sweep]
    pitches: dict[Buffer, int]
    bands: int


class Series:
    """Launches that follow one another. Small ones that have no rows, such as a counter's, go before or after."""

    def __init__(self, candidates: Iterable[Member | None], target: CpuTarget) -> None:
        """It takes as many of the first as it can. None stands for a step that is no launch."""
        self._target = target
        self.members: list[Member] = []
        self.earlier: list[Member] = []
        self.later: list[Member] = []
        self.plan: Plan | None = None
        for member in candidates:
            if member is None or not self._take(member):
                break

    @property
    def length(self) -> int:
        return len(self.members) + len(self.earlier) + len(self.later)

    def _take(self, member: Member) -> bool:
        if not member.is_large and member.commutes_with([*self.members, *self.later]):
            self.earlier.append(member)
        elif not self.members and member.is_plain:
            self.members = [member]
        elif plan := self._plan_with(member):
            self.members, self.plan = [*self.members, member], plan
        elif not member.is_large and len(self.later) < cost.MOST_PUT_OFF:
            self.later.append(member)
        else:
            return False
        return True

    def _plan_with(self, member: Member) -> Plan | None:
        members = [*self.members, member]
        shared = arguments(each.launch for each in self.members).keys() & member.launch.args
        shares_a_grid = any(buffer.size >= cost.SMALLEST_GRID for buffer in shared)
        if not (shares_a_grid and member.is_plain and member.commutes_with(self.later)):
            return None
        return _plan(members, self._target) if all(each.keeps_to_rows for each in members) else None

    def pays(self) -> bool:
        if not self.plan:
            return False
        touched = sum(buffer.byte_size for buffer in arguments(member.launch for member in self.members))
        return sum(member.is_large for member in self.members) > 1 and cost.leaves_cache(self._target, touched)


def _plan(members: Sequence[Member], target: CpuTarget) -> Plan | None:
    written = {buffer for member in members for buffer in member.launch.writes}
    pitches = {buffer: pitch for member in members for buffer, pitch in member.pitches.items() if buffer in written}
    read_first = effects(statement for member in members for statement in member.before).loads
    if len(pitches) < len(written) or not written.isdisjoint(read_first):
        return None
    if sum(code_size(member.body) for member in members) > cost.WAVEFRONT_CODE:
        return None
    if len(arguments(member.launch for member in members)) > cost.WAVEFRONT_BUFFERS:
        return None
    sweeps = sweeps_of({loop: done for member in members for loop, done in member.loops.items()}, pitches)
    if any(not sweep.axis and work([sweep.loop]) >= cost.SWEEP_WORK for sweep in sweeps):
        return None
    bands = cost.bands(target, max(sweep.height for sweep in sweeps), max(sweep.seam for sweep in sweeps))
    return Plan(sweeps, pitches, bands) if bands else None


def arguments(launches: Iterable[Launch]) -> Counter[Buffer]:
    return Counter(buffer for launch in launches for buffer in launch.args)
