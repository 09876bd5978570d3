"""A command list: the commands between two decisions of the host's, which a GPU is given at once."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusewright.backends.gpu.script import Command, Decision

Extent = tuple[int, int]  # from a first byte to the one after the last, in any numbering that shows what overlaps


class CommandList(NamedTuple):
    """Its buffers are numbered by their positions among the addresses that it is run with."""

    commands: Sequence[Command]
    decision: Decision | None
    extents: Sequence[Sequence[Extent]]  # for each buffer, all the places where it may lie

    def waves(self) -> list[list[Command]]:
        """The commands in as few groups as can be, such that each depends only on those of earlier groups."""
        edges = sorted({edge for extents in self.extents for edge in itertools.chain(*extents)})
        piece = {edge: n for n, edge in enumerate(edges)}
        pieces = [[slice(piece[start], piece[end]) for start, end in extents] for extents in self.extents]
        # For each piece of memory, the first wave that may read it, and the first that may write it.
        readable, writable = np.zeros((2, len(edges)), int)
        waves: list[list[Command]] = []
        for command in self.commands:
            touched = [part for buffer in command.buffers for part in pieces[buffer]]
            written = [part for buffer in command.writes for part in pieces[buffer]]
            bounds = [readable[part] for part in touched] + [writable[part] for part in written]
            wave = max((int(bound.max(initial=0)) for bound in bounds), default=0)
            if wave == len(waves):
                waves.append([])
            waves[wave].append(command)
            for part in touched:
                np.maximum(writable[part], wave + 1, out=writable[part])
            for part in written:
                readable[part] = wave + 1
        return waves
