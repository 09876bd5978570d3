"""Sees loops as going down the rows of a grid, and works out how far each must keep behind the earlier ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fusewright.ir.indexing import ZERO, Index, Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import Effects
from fusewright.ir.kernel.ir import Buffer


class Reach(NamedTuple):
    """A stretch of rows, with both ends."""

    first: int
    last: int

    @classmethod
    def of(cls, offsets: Sequence[Index], pitch: int) -> Reach:
        return cls(min(offset.lo for offset in offsets) // pitch, max(offset.hi for offset in offsets) // pitch)


@dataclass(eq=False)
class Sweep:
    """A loop that takes one row of the grid for each step of its `axis`. With none, all of it belongs to one row.

    A row is ready `lag` steps after the first sweep's, and depends on the first sweep's rows up to `lead` before it.
    """

    loop: ir.Map
    axis: Var | None
    top: int  # the row of its first step
    writes: list[Buffer]
    offsets: dict[Buffer, list[Index]]  # of its first step's accesses to the buffers that some sweep writes
    lag: int = 0
    lead: int = 0
    reaches: dict[Buffer, Reach] = field(default_factory=dict)  # from the row that it is at

    @property
    def height(self) -> int:
        return self.axis.extent if self.axis else 1

    @property
    def seam(self) -> int:
        """How many of its rows, around a cut through the grid, need something from both sides."""
        return self.lag + self.lead

    def follow(self, earlier: Sweep) -> None:
        """Keep behind every row of the other that touches what a row of this one does, if either writes it."""
        nearest = Reach(earlier.top - (self.top + self.height - 1), earlier.top + earlier.height - 1 - self.top)
        for buffer, mine in self.reaches.items():
            if buffer in earlier.reaches and (buffer in self.writes or buffer in earlier.writes):
                theirs = earlier.reaches[buffer]
                first, last = max(mine.first - theirs.last, nearest.first), min(mine.last - theirs.first, nearest.last)
                if first <= last:
                    self.lag, self.lead = max(self.lag, earlier.lag + last), max(self.lead, earlier.lead - first)


def sweeps_of(loops: Mapping[ir.Map, Effects], pitches: Mapping[Buffer, int]) -> list[Sweep]:
    """`pitches` has the length of a row in each buffer that the loops write. Any lengths give a legal order."""
    sweeps: list[Sweep] = []
    for loop, done in loops.items():
        writes = [buffer for buffer in done.writes if buffer in pitches]
        accesses = {
            buffer: [*done.stores.get(buffer, ()), *done.loads.get(buffer, ())]
            for buffer in (*writes, *done.loads)
            if buffer in pitches
        }
        axis = loop.axes[0]
        goes_down = all(index.stride(axis) == pitches[buffer] for buffer in accesses for index in accesses[buffer])
        first_step = {axis: ZERO} if goes_down else {}
        offsets = {buffer: [index.substitute(first_step) for index in accesses[buffer]] for buffer in accesses}
        top = offsets[writes[0]][0].lo // pitches[writes[0]]
        sweep = Sweep(loop, axis if goes_down else None, top, writes, offsets)
        for buffer, pitch in ((buffer, pitches[buffer]) for buffer in offsets):
            sweep.reaches[buffer] = Reach.of([offset - top * pitch for offset in offsets[buffer]], pitch)
        for earlier in sweeps:
            sweep.follow(earlier)
        sweeps.append(sweep)
    return sweeps
