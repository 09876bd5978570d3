"""Writes sweeps as one kernel, which is launched twice.

The grid is cut into bands. In each step of a band, every sweep takes the row that lies its `lag` behind. The first
launch leaves out each sweep's first `seam` steps, which need rows of the band before, so that its bands are
independent. The second launch takes just those steps. Nothing is computed twice, and updates stay in place.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fusewright.ir.graph.dtypes import PRED, S64
from fusewright.ir.indexing import ZERO, Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.passes.schedule.cpu.wavefronts.rows import Sweep
from fusewright.passes.schedule.dims import ceil_div


class _Ring(NamedTuple):
    """Holds a temporary's rows while they are needed: for `life` steps, from `delay` steps after a row's number.

    The `kept` rows around each seam have places of their own, and the rest of a band take turns in `life` places.
    """

    buffer: Buffer
    delay: int
    life: int
    kept: int


class WavefrontWriter(Cloner):
    def __init__(
        self, sweeps: Sequence[Sweep], pitches: Mapping[Buffer, int], bands: int, private: Collection[Buffer]
    ) -> None:
        """The `private` buffers are used nowhere else, and so may shrink."""
        super().__init__()
        self._sweeps, self._pitches, self._bands = sweeps, pitches, bands
        self._seam = max(sweep.seam for sweep in sweeps)
        self._start = min(sweep.top - sweep.lead for sweep in sweeps)  # so that the first band has no seam before it
        self._steps = ceil_div(max(sweep.top + sweep.height + sweep.lag for sweep in sweeps) - self._start, bands)
        self._rings = {buffer: ring for buffer in pitches if buffer in private and (ring := self._ring(buffer))}
        self._sweep, self._time = sweeps[0], ZERO

    def stand_in(self, buffer: Buffer) -> Buffer:
        return self._rings[buffer].buffer if buffer in self._rings else buffer

    def write(self, before: list[Statement], takes_seams: Buffer) -> list[Statement]:
        builder, band = self.builder, ir.axis(self._bands)
        self.run(before)
        with builder.map([band]):
            in_seams = builder.load(takes_seams, ZERO)
            counts = (ir.const(S64, max(1, count)) for count in (self._seam, self._steps))
            limit = builder.bind(builder.op("select", S64, in_seams, *counts), 1, self._steps)
            with builder.loop(ir.axis(self._steps), limit=limit, through_memory=True) as loop:
                self._time = band.index * self._steps + loop.axis.index
                for sweep in self._sweeps:
                    is_due = builder.op("equal", PRED, builder.within(loop.axis.index, sweep.seam), in_seams)
                    row = self._time + self._start - sweep.lag - sweep.top
                    with builder.when(builder.op("and", PRED, is_due, builder.within(row, sweep.height))):
                        self._write_row(sweep, row)
        return builder.body

    def _write_row(self, sweep: Sweep, row: Index) -> None:
        self._sweep, axes = sweep, sweep.loop.axes
        if sweep.axis:
            self.variables[sweep.axis] = self.builder.bind(self.builder.index_value(row, S64), 0, sweep.height - 1)
        self.map_over(sweep.loop, self.fresh(axes[1:] if sweep.axis else axes))

    def address(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        if buffer not in self._rings:
            return super().address(buffer, index)
        ring, sweep, pitch, builder = self._rings[buffer], self._sweep, self._pitches[buffer], self.builder
        offset = index.substitute({sweep.axis: ZERO}) if sweep.axis else index
        row = offset.lo // pitch
        born = self._time + (row - sweep.top - sweep.lag + ring.delay + ring.life)
        step = born % self._steps
        places = (builder.index_value(place, S64) for place in (step, step % ring.life + ring.kept))
        place = builder.op("select", S64, builder.within(step, ring.kept), *places)
        slot = born // self._steps * (ring.kept + ring.life) + builder.bind(place, 0, ring.kept + ring.life - 1)
        return ring.buffer, slot * pitch + self.index(offset - row * pitch)

    def _ring(self, buffer: Buffer) -> _Ring | None:
        """If each access keeps to one row, and few rows are needed at once."""
        pitch = self._pitches[buffer]
        accesses = [(sweep, offset) for sweep in self._sweeps for offset in sweep.offsets.get(buffer, ())]
        if any(offset.lo // pitch != offset.hi // pitch for _, offset in accesses):
            return None
        delays = [sweep.lag + sweep.top - offset.lo // pitch for sweep, offset in accesses]
        life = max(delays) - min(delays) + 1
        kept = self._seam + life
        size = (self._bands * (kept + life) + life) * pitch
        if kept >= self._steps or size >= buffer.size:
            return None
        return _Ring(Buffer(buffer.dtype, size, buffer.name), min(delays), life, kept)
