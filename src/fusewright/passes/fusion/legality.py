"""Which loops may be merged, from their own loads and stores.

Loops are cut into the same number of *runs* of iterations, and run by run they become one loop. That is legal if each
run reads, of what the others wrote, only what they wrote in that same run. The number of runs is the *grain*: a legal
one has only legal divisors.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fusewright.ir.indexing import Index, total
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import Effects, effects, extent, flat, walk
from fusewright.ir.kernel.contraction import find_contraction
from fusewright.ir.kernel.ir import Buffer


class Footprint(NamedTuple):
    """A stretch of a buffer that a loop writes evenly, from its first iteration to its last."""

    start: Index
    span: int


class Blocks(NamedTuple):
    """A loop's first axis steps through so many `runs`, `height` at a time, and its last step takes what is left."""

    runs: int
    height: int


class Nest:
    """A `Map`, with what it does to memory."""

    def __init__(self, loop: ir.Map, known: Effects | None = None) -> None:
        self.loop = loop
        self.effects = known or effects([loop])
        self.extent = extent(loop.axes)
        self._footprints: dict[Buffer, Footprint | None] = {}
        self.contraction = find_contraction(loop)
        self.blocks = _find_blocks(loop)
        self.finest_grain = self.blocks.runs if self.blocks else self.extent
        self.can_merge = not self.effects.updated or not any(isinstance(s, ir.Accumulate) for s in walk(loop.body))

    def over(self, renamed: Mapping[Buffer, Buffer]) -> Nest:
        """What the same loop would do to other buffers. Its statements still name the old ones."""
        new = copy.copy(self)
        new.effects, new._footprints = self.effects.over(renamed), {}
        return new

    def footprint(self, buffer: Buffer) -> Footprint | None:
        if buffer not in self._footprints:
            self._footprints[buffer] = None if self.blocks or buffer in self.effects.updated else self._measure(buffer)
        return self._footprints[buffer]

    def _measure(self, buffer: Buffer) -> Footprint | None:
        stores = self.effects.stores[buffer]
        step = stores[0].stride(self.loop.axes[-1]) or 0
        own = self.effects.variables
        outside = Index({atom: factor for atom, factor in stores[0].terms.items() if own.isdisjoint(atom.vars)}, 0)
        first = flat(self.loop.axes)
        offsets = [total([(index, 1), (outside, -1), (first, -step)]) for index in stores]
        lowest = min(offset.lo for offset in offsets)
        if max(offset.hi for offset in offsets) - lowest >= step:
            return None
        return Footprint(outside + lowest, step * self.extent)

    def reading_grain(self, buffer: Buffer, footprint: Footprint) -> int:
        """The finest grain at which each run of this loop reads only its own share of the footprint."""
        loads, axes = self.effects.loads[buffer], self.loop.axes
        cuts = ((extent(axes[:count]), 1, axes[:count]) for count in range(len(axes), 0, -1))
        for runs, height, leading in [(*self.blocks, axes[:1])] if self.blocks else cuts:
            if not footprint.span % runs:
                share = footprint.span // runs * height
                first = flat(leading)
                offsets = (total([(index, 1), (footprint.start, -1), (first, -share)]) for index in loads)
                if all(offset.lo >= 0 and offset.hi < share for offset in offsets):
                    return runs
        return 1

    def grain_after(self, writers: Mapping[Buffer, Nest], grain: int) -> int:
        """The finest divisor of the grain at which this loop may follow those that write these buffers."""
        grain = math.gcd(grain, self.finest_grain)
        for buffer in self.effects.reads:
            if grain > 1 and (writer := writers.get(buffer)):
                footprint = None if buffer in self.effects.updated else writer.footprint(buffer)
                grain = math.gcd(grain, self.reading_grain(buffer, footprint)) if footprint else 1
        return grain


def _find_blocks(loop: ir.Map) -> Blocks | None:
    """From the guard with which a reduction of each block stops at the end of the last."""
    block = loop.axes[0]
    for inner in loop.body:
        if isinstance(inner, ir.Map) and inner.reductions:
            step = inner.axes[0]
            for guard in inner.body:
                if (
                    isinstance(guard, ir.Within)
                    and guard.index == block.index * step.extent + step.index
                    and math.ceil(guard.extent / step.extent) == block.extent
                ):
                    return Blocks(guard.extent, step.extent)
    return None


class Tiling(NamedTuple):
    """The runs lie in `matrices`, and `height` runs of one matrix make a tile. Its last tile may be a remainder."""

    grain: int
    height: int = 1
    matrices: int = 1

    def suits(self, nests: Sequence[Nest]) -> bool:
        """A reduction of a whole loop joins the merged loop's own, so each tile must be one of its iterations."""
        return all(
            nest.can_merge
            and (not nest.loop.reductions or self == Tiling(nest.extent))
            and (not nest.blocks or self == Tiling(*nest.blocks))
            for nest in nests
        )
