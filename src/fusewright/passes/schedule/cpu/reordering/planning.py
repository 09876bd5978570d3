"""Chooses among the orders, by writing the kernels in each and counting their instructions."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import walk
from fusewright.ir.kernel.ir import Buffer, Kernel
from fusewright.ir.program.steps import Copy, Launch, Step, Swap, own_buffers
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import reordering as cost
from fusewright.passes.schedule.cpu import guards
from fusewright.passes.schedule.cpu.lanes import LaneChooser
from fusewright.passes.schedule.cpu.reordering.orders import Orders, reordered, transposes
from fusewright.passes.schedule.cpu.reordering.surveys import Survey


class Planner:
    def __init__(
        self,
        runs: Mapping[Step, int],
        surveys: Mapping[Kernel, Survey],
        copies: Counter[Buffer],
        target: CpuTarget,
        splits_guards: bool,
    ) -> None:
        self._runs, self._surveys, self._copies, self._target = runs, surveys, copies, target
        self.chosen: Orders = {}
        self._users = defaultdict[Buffer, list[Step]](list)
        for step in runs:
            for buffer in self._uses(step):
                self._users[buffer].append(step)
        self._prepared = functools.cache(_split_at_guards if splits_guards else lambda kernel: kernel)
        self._reordered = functools.cache(lambda kernel, orders: reordered(kernel, dict(orders)) if orders else kernel)
        self._instructions = functools.cache(lambda kernel: LaneChooser(target).cost(kernel.body))

    def choose_among(self, candidates: Iterable[Orders]) -> None:
        """The most promising come first, since a kernel is written again only so many times."""
        tries, paying = Counter[Step](), []
        for orders in candidates:
            steps = self._steps_with(orders)
            if all(tries[step] < cost.TRIES for step in steps):
                tries.update(steps)
                if not (saving := self._saving(orders)):
                    saving = self._saving(orders := self._without_losers(orders))
                if saving:
                    paying.append((saving, orders))
        for _, orders in sorted(paying, key=lambda each: -each[0]):
            if not self.chosen or self._saving(orders):  # beside those that save more
                self.chosen |= self._possible(orders)

    def kernels(self) -> dict[Launch, Kernel]:
        """Those that the chosen orders change."""
        launches = (step for step in self._steps_with(self.chosen) if isinstance(step, Launch))
        return {launch: self._kernel(launch, self.chosen) for launch in launches}

    def _saving(self, orders: Orders) -> float:
        new = self._possible(orders)
        copying = [(0, cost.transposing(self._target, buffer) * self._copies[buffer]) for buffer in new]
        longest = max((order.length for order in new.values()), default=1)
        return cost.saving([*self._changes(new).values(), *copying], longest)

    def _without_losers(self, orders: Orders) -> Orders:
        """Such as a batch's larger matrices, whose own rows fill vectors. A step's gain is shared by its uses."""
        new, gains = self._possible(orders), defaultdict[Buffer, float](float)
        if not cost.gains_somewhere((changes := self._changes(new)).values()):
            return {}
        for step, (before, after) in changes.items():
            uses = Counter({buffer: times for buffer, times in self._uses(step).items() if buffer in new})
            for buffer, times in uses.items():
                gains[buffer] += (before - after) * times / max(1, uses.total())
        return {buffer: order for buffer, order in new.items() if gains[buffer] >= 0}

    def _possible(self, orders: Orders) -> Orders:
        """Those of buffers that have none yet. Two that are swapped must have the same."""
        new = {buffer: order for buffer, order in orders.items() if buffer not in self.chosen}
        pending = list(new)
        while pending:
            for swap in (step for step in self._users[pending.pop()] if isinstance(step, Swap)):
                if new.get(swap.first) != new.get(swap.second):
                    pending += [buffer for buffer in own_buffers(swap) if new.pop(buffer, None)]
        return new

    def _changes(self, new: Orders) -> dict[Step, tuple[float, float]]:
        """The instructions in a call of each step that matters, without these orders and with them."""
        steps, together = self._steps_with(new), self.chosen | new
        works = {x: self._runs[x] * self._surveys[x.kernel].work for x in steps if isinstance(x, Launch)}
        least = cost.least_work_to_count(works.values())
        counted = (step for step in steps if not isinstance(step, Launch) or works[step] >= least)
        return {step: (self._cost(step, self.chosen), self._cost(step, together)) for step in counted}

    def _cost(self, step: Step, orders: Orders) -> float:
        if isinstance(step, Launch):
            waiting = cost.waiting(self._target, self._surveys[step.kernel].touched_bytes)
            return self._runs[step] * (self._instructions(self._kernel(step, orders)) + waiting)
        if isinstance(step, Copy) and transposes(step, orders):
            return self._runs[step] * cost.transposing(self._target, step.source)
        return 0

    def _kernel(self, launch: Launch, orders: Orders) -> Kernel:
        buffers = self._surveys[launch.kernel].buffers_of(launch)
        own = tuple((own, orders[buffer]) for own, buffer in buffers.items() if buffer in orders)
        return self._reordered(self._prepared(launch.kernel), own)

    def _uses(self, step: Step) -> Mapping[Buffer, int]:
        if not isinstance(step, Launch):
            return {buffer: buffer.size for buffer in own_buffers(step)}
        survey = self._surveys[step.kernel]
        return {buffer: survey.uses[own] for own, buffer in survey.buffers_of(step).items()}

    def _steps_with(self, orders: Orders) -> list[Step]:
        return list(dict.fromkeys(step for buffer in orders for step in self._users[buffer]))


def _split_at_guards(kernel: Kernel) -> Kernel:
    """The side of a concatenate that is not taken reads into the next row, which in another order lies elsewhere.

    Only a kernel of plain loads and stores can be split, so one that sorts or scatters stays whole.
    """
    kinds = set(map(type, walk(kernel.body)))
    can_split = ir.Within in kinds and kinds.isdisjoint((ir.Sort, ir.Accumulate))
    return Kernel(kernel.params, guards.split_at_guards(kernel.body, kernel.params)) if can_split else kernel
