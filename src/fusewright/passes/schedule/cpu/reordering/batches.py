"""Finds the batches of a program: axes of its buffers along which its loops go together, from kernel to kernel."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from fusewright.ir.kernel.ir import Buffer, Kernel
from fusewright.ir.program.steps import Copy, HostCall, Launch, Step, Swap, own_buffers
from fusewright.passes.cost import reordering as cost
from fusewright.passes.schedule.cpu.reordering.orders import Order
from fusewright.passes.schedule.cpu.reordering.surveys import Survey

_Rows = tuple[Buffer, int]  # an axis of a buffer, by the length of its rows


class Batch(NamedTuple):
    orders: dict[Buffer, Order]  # that put it last
    awkward_uses: int


def find_batches(runs: Mapping[Step, int], surveys: Mapping[Kernel, Survey], copies: Counter[Buffer]) -> list[Batch]:
    """`runs` has how often each step runs, and `copies` how many a buffer needs in order to have another order."""
    census = _Census(runs, surveys)
    found: dict[Hashable, dict[Buffer, int]] = {}
    for (buffer, length), _ in census.in_step.most_common():
        if buffer not in census.kept and cost.repays_copies(buffer, census.uses[buffer], copies[buffer]):
            found.setdefault(census.axes.root((buffer, length)), {}).setdefault(buffer, length)
    return [census.batch({x: length for x, length in each.items() if length > 1}) for each in found.values()]


class _Census:
    """Adds up the surveys for a whole call, and joins the `axes` that some loop goes along together."""

    def __init__(self, runs: Mapping[Step, int], surveys: Mapping[Kernel, Survey]) -> None:
        self.axes, self.kept = _Partition(), set[Buffer]()
        self.uses, self._awkward, self.in_step = Counter[Buffer](), Counter[Buffer](), Counter[_Rows]()
        self._extents: dict[_Rows, set[int]] = {}  # which differ where fusion has cut a loop into tiles
        copied = _Partition()
        for step, count in runs.items():
            if isinstance(step, Launch):
                self._add(step, surveys[step.kernel], count)
            elif isinstance(step, HostCall):
                self.kept.update(own_buffers(step))
            elif isinstance(step, Copy | Swap):
                copied.join(*own_buffers(step))
        for buffer, length in self.in_step:
            self.axes.join((buffer, length), (copied.root(buffer), length))

    def _add(self, launch: Launch, survey: Survey, count: int) -> None:
        buffers = survey.buffers_of(launch)
        self.kept.update(map(buffers.__getitem__, survey.kept))
        for own, times in survey.uses.items():
            self.uses[buffers[own]] += count * times
            self._awkward[buffers[own]] += count * survey.awkward[own]
        for (own, length, axis), times in survey.in_step.items():
            rows = buffers[own], length
            self.in_step[rows] += count * times
            self._extents.setdefault(rows, set()).add(axis.extent)
            self.axes.join(rows, (launch, axis))

    def batch(self, lengths: Mapping[Buffer, int]) -> Batch:
        """Its rows are a number that divides the extents of its loops, the most used first, while that is enough."""
        count = 0
        for extent in (extent for rows in lengths.items() for extent in sorted(self._extents[rows], reverse=True)):
            count = common if (common := math.gcd(count, extent)) >= cost.FEWEST_ROWS else count
        in_step, in_all = sum(map(self.in_step.__getitem__, lengths.items())), sum(map(self.uses.__getitem__, lengths))
        block = cost.rows_together(count, in_step, in_all)
        orders = {x: Order(block, length) for x, length in lengths.items() if cost.may_transpose(x, block, length)}
        return Batch(orders, sum(map(self._awkward.__getitem__, orders)))


class _Partition:
    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def root(self, item: Hashable) -> Hashable:
        parents = self._parents
        while (parent := parents.get(item, item)) != item:
            parents[item], item = parents.get(parent, parent), parent
        return item

    def join(self, first: Hashable, second: Hashable) -> None:
        self._parents[self.root(first)] = self.root(second)
