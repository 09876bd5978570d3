"""Runs a series of kernels over one grid row by row, each a few rows behind the last, while those rows are in cache.

Fusion joins loops only where each row reads what the same row wrote. This joins stencils, and updates in place.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from fusewright.ir.graph.dtypes import PRED
from fusewright.ir.graph.trip_counts import trip_count
from fusewright.ir.kernel.ir import Buffer, Kernel
from fusewright.ir.program.steps import Launch, Loop, Program, Step, Swap, nested, own_buffers, rename, walk
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import stencils as cost
from fusewright.passes.schedule.cpu.wavefronts.series import Member, Series, arguments
from fusewright.passes.schedule.cpu.wavefronts.writing import WavefrontWriter


def form_wavefronts(program: Program, target: CpuTarget) -> None:
    _Former(program, target).visit(program.steps)


class _Former:
    def __init__(self, program: Program, target: CpuTarget) -> None:
        self._program, self._target = program, target
        self._uses = Counter(buffer for step in walk(program.steps) for buffer in own_buffers(step))
        self._uses.update([*program.parameters, *program.results])

    def visit(self, steps: list[Step]) -> None:
        members = [Member(step) if isinstance(step, Launch) else None for step in steps]
        if sum(member.is_large and member.is_plain for member in members if member) < 2:
            members = [None] * len(steps)
        made: list[Step] = []
        first = 0
        while first < len(steps):
            series = Series((members[n] for n in range(first, len(steps))), self._target)
            taken = steps[first : first + max(1, series.length)]
            if series.pays():
                made += self._launches(series, self._private([member.launch for member in series.members]))
            elif isinstance(taken[0], Loop) and (together := self._trips_together(taken[0])):
                made += together
            else:
                made += taken
                for inner in nested(taken[0]):
                    self.visit(inner)
            first += len(taken)
        steps[:] = made

    def _private(self, launches: Sequence[Launch]) -> set[Buffer]:
        return {buffer for buffer, count in arguments(launches).items() if count == self._uses[buffer]}

    def _trips_together(self, loop: Loop) -> list[Step] | None:
        """A counted loop in which several trips make one wavefront, after the trips that are left over."""
        launches = [step for step in loop.body if isinstance(step, Launch)]
        swaps = [step for step in loop.body if isinstance(step, Swap)]
        if loop.body != [*launches, *swaps] or not all(isinstance(step, Launch) for step in loop.test):
            return None
        if not cost.comes_from_memory(sum(buffer.byte_size for buffer in arguments(launches))):
            return None
        trips = trip_count(loop.instruction) or 0
        for count in cost.trips_together(trips, sum(Member(launch).is_large for launch in launches)):
            series = Series(map(Member, _repeated(launches, swaps, count)), self._target)
            if series.length == count * len(launches) and series.pays():
                private = self._private([launch for launch in launches if Member(launch).is_large])
                left_over = [_again(step) for step in loop.body * (trips % count)]
                loop.trips_together = count
                loop.body = [*self._launches(series, private), *map(_again, swaps * count)]
                return [*left_over, loop]
        return None

    def _launches(self, series: Series, private: Collection[Buffer]) -> list[Step]:
        assert series.plan
        (sweeps, pitches, bands), members = series.plan, series.members
        writer, takes_seams = WavefrontWriter(sweeps, pitches, bands, private), Buffer(PRED, 1, "seams")
        body = writer.write([statement for member in members for statement in member.before], takes_seams)
        args = list(map(writer.stand_in, arguments(member.launch for member in members)))
        kernel, writes = Kernel((*args, takes_seams), body), list(map(writer.stand_in, pitches))
        computes = [instruction for member in members for instruction in member.launch.computes]
        launches: list[Step] = [member.launch for member in series.earlier]
        has_seams = bands > 1 and any(sweep.seam for sweep in sweeps)
        for value in (False, True) if has_seams else (False,):
            flag = Buffer(PRED, 1, takes_seams.name)
            self._program.constants[flag] = np.array(value)
            launches.append(Launch(members[-1].launch.name, kernel, [*args, flag], writes, computes, is_brief=value))
        return [*launches, *(member.launch for member in series.later)]


def _again(step: Step) -> Step:
    return replace(step, computes=[*step.computes]) if isinstance(step, Launch) else replace(step)


def _repeated(launches: Sequence[Launch], swaps: Sequence[Swap], count: int) -> list[Launch]:
    """The launches of so many trips, if the swaps of all those are put off until the end."""
    repeated: list[Launch] = []
    homes: dict[Buffer, Buffer] = {}
    for _ in range(count):
        trip = [replace(launch, computes=[*launch.computes]) for launch in launches]
        rename(trip, homes)
        repeated += trip
        for swap in swaps:
            first, second = swap.first, swap.second
            homes[first], homes[second] = homes.get(second, second), homes.get(first, first)
    return repeated
