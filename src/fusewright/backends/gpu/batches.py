"""A batch: the steps between two decisions of the host's, which a GPU is given at once."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Extent = tuple[int, int]  # from a first byte to the one after the last, in any numbering that shows what overlaps


class Work(NamedTuple):
    """One step. Its buffers are positions among the addresses that the batch is run with."""

    kind: str  # "launch", "copy" or "library"
    details: Any  # what the back end's compilation said of the kernel or the call, or the bytes in a copy
    args: tuple[int, ...]  # a copy's are its target and its source
    writes: tuple[int, ...]  # the other args are only read
    step: int  # its place in `steps.walk` of the program


class Decision(NamedTuple):
    """A signed integer that the host needs once a batch has run."""

    buffer: int
    size: int


class Batch(NamedTuple):
    works: Sequence[Work]
    decision: Decision | None
    extents: Sequence[Sequence[Extent]]  # for each buffer, all the places where it may lie

    def waves(self) -> list[list[Work]]:
        """The works in as few groups as can be, such that each depends only on those of earlier groups."""
        edges = sorted({edge for extents in self.extents for edge in itertools.chain(*extents)})
        piece = {edge: n for n, edge in enumerate(edges)}
        pieces = [[slice(piece[start], piece[end]) for start, end in extents] for extents in self.extents]
        # For each piece of memory, the first wave that may read it, and the first that may write it.
        readable, writable = np.zeros((2, len(edges)), int)
        waves: list[list[Work]] = []
        for work in self.works:
            touched = [part for buffer in work.args for part in pieces[buffer]]
            written = [part for buffer in work.writes for part in pieces[buffer]]
            bounds = [readable[part] for part in touched] + [writable[part] for part in written]
            wave = max((int(bound.max(initial=0)) for bound in bounds), default=0)
            if wave == len(waves):
                waves.append([])
            waves[wave].append(work)
            for part in touched:
                np.maximum(writable[part], wave + 1, out=writable[part])
            for part in written:
                readable[part] = wave + 1
        return waves
