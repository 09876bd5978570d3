"""Loops with reductions: accumulators in registers, in lanes where the combiners allow."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from fusewright.ir.indexing import Index, constant
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects
from fusewright.ir.kernel.cloning import inline
from fusewright.ir.kernel.combiners import Regrouping, in_order, plain_opcode, regrouping
from fusewright.ir.kernel.ir import Block, Value
from fusewright.passes.cost import cpu as cost
from fusewright.passes.schedule.cpu.lanes import Choice
from fusewright.passes.schedule.cpu.scheduler import Scheduler
from fusewright.passes.schedule.cpu.transposes import moved_back
from fusewright.passes.schedule.dims import ceil_div
from fusewright.passes.schedule.serial import fold
from fusewright.passes.schedule.sums import fold_in_blocks, needs_blocks

State = list[Value]


def write(scheduler: Scheduler, old: ir.Map, choice: Choice) -> None:
    sums = _Sums(scheduler, old)
    totals = scheduler.each(init for reduction in old.reductions for init in reduction.inits)
    if choice.along is None:
        totals = sums.run([dim.extent for dim in choice.dims], totals, functools.partial(scheduler.set, choice.dims))
    else:
        count, width = choice.along.extent, scheduler.width(old, choice, choice.along)
        steps, rest = divmod(count, width)
        if cost.overlaps_terms(count, choice.register_lanes) and _may_repeat_terms(old):
            width, steps, rest = choice.register_lanes, ceil_div(count, choice.register_lanes), 0
        totals = sums.run_in_lanes(choice, 0, steps, width, totals)
        if rest:
            totals = sums.run_in_lanes(choice, steps * width, 1, rest, totals)
    scheduler.values.update(zip((result for reduction in old.reductions for result in reduction.results), totals))


def _may_repeat_terms(loop: ir.Map) -> bool:
    picks = all(plain_opcode(each.combiner) in ("maximum", "minimum", "and", "or") for each in loop.reductions)
    return picks and effects(loop.body).may_repeat


class _Sums:
    """The reductions of one loop, whose accumulators make one flat state."""

    def __init__(self, scheduler: Scheduler, old: ir.Map) -> None:
        self._scheduler = scheduler
        self._builder = scheduler.builder
        self._old = old
        self._regroupings: list[Regrouping] = [
            r for reduction in old.reductions if (r := regrouping(reduction.combiner))
        ]
        regroups = len(self._regroupings) == len(old.reductions)
        self._chains = scheduler.chains(old) if regroups else 1

    def run_in_lanes(self, choice: Choice, first: int, steps: int, width: int, totals: State) -> State:
        assert choice.along
        others = [dim for dim in choice.dims if dim is not choice.along]
        dims = [*others, choice.along]
        results: State = []
        covered = min(steps * width, choice.along.extent)

        def write(loop: ir.Map) -> None:
            def place(position: Sequence[Index]) -> None:
                start = first + moved_back(self._builder, position[-1] * width, width, covered)
                self._scheduler.set(dims, [*position[:-1], start + loop.axes[0].index])

            partial = self.run([*(dim.extent for dim in others), steps], self._restart(), place)
            for found, inits, values in zip(self._regroupings, self._parts(totals), self._parts(partial)):
                results.extend(self._builder.reduce(loop, inits, values, found.combiner))

        self._scheduler.in_lanes(width, write, choice.has_scalar_work)
        return results

    def run(
        self,
        extents: Sequence[int],
        state: State,
        place: Callable[[Sequence[Index]], None],
        outer: Sequence[Index] = (),
    ) -> State:
        """The state after a nest of loops, at each of whose positions `place` sets the axes."""
        old = self._old
        if not extents:
            place(outer)
            self._scheduler.run(old.body)
            values = self._scheduler.each(value for reduction in old.reductions for value in reduction.values)
            return self._combine([in_order(old, reduction) for reduction in old.reductions], state, values)
        count, *inner = extents
        inside = math.prod(inner)
        unrolled = self._scheduler.unrolled_steps(old.body) // inside

        def step(index: Index, state: State) -> State:
            return self.run(inner, state, place, [*outer, index])

        takes_turns = not outer and not inner and self._chains > 1 and count >= 4 * self._chains
        if needs_blocks(old, count * inside // (self._chains if takes_turns else 1)):
            return fold_in_blocks(self._builder, old, count, inside, state, step)
        if takes_turns:
            return self._taking_turns(count, state, step)
        return fold(self._builder, count, state, step, max(1, unrolled))

    def _taking_turns(self, count: int, state: State, step: Callable[[Index, State], State]) -> State:
        chains, size = self._chains, len(state)

        def split(states: State) -> list[State]:
            return [states[start : start + size] for start in range(0, len(states), size)]

        def turn(number: Index, states: State) -> State:
            return [value for n, own in enumerate(split(states)) for value in step(number * chains + n, own)]

        rounds = count // chains
        totals = split(fold(self._builder, rounds, [*state, *self._restart() * (chains - 1)], turn, 1))
        for n in range(count % chains):
            totals[n] = step(constant(rounds * chains + n), totals[n])
        while len(totals) > 1:
            totals = [*totals[2:], self._combine([found.combiner for found in self._regroupings], *totals[:2])]
        return totals[0]

    def _restart(self) -> State:
        pairs = zip(self._regroupings, self._old.reductions)
        return [value for found, reduction in pairs for value in found.start(self._scheduler.each(reduction.inits))]

    def _parts(self, state: State) -> list[State]:
        values = iter(state)
        return [[next(values) for _ in reduction.inits] for reduction in self._old.reductions]

    def _combine(self, combiners: Sequence[Block], first: State, second: State) -> State:
        triples = zip(combiners, self._parts(first), self._parts(second))
        return [value for combiner, a, b in triples for value in inline(self._builder, combiner, [*a, *b])]
