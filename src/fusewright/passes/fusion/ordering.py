"""Orders units so that as many as possible can work in place."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Sequence

from fusewright.ir.graph.queries import has_effects
from fusewright.ir.kernel.ir import Buffer
from fusewright.passes.fusion.stages import Stage, Unit


def readers_first(units: Sequence[Unit]) -> list[Unit]:
    """The given order, except that a unit waits for the other readers of what it overwrites, where it can."""
    overwriter = {buffer: n for n, unit in enumerate(units) for buffer in unit.overwrites}
    wishes = [(n, overwriter[b]) for n, unit in enumerate(units) for b in unit.reads if overwriter.get(b, n) != n]
    # A loop's next state replaces the old one as the last of a chain of updates, but the first must wait as well.
    starts = {b: n for n, unit in enumerate(units) if isinstance(unit, Stage) for b in unit.updates.values()}
    wishes += [
        (n, starts[b]) for n, unit in enumerate(units) for b in unit.reads if b in starts and b not in unit.overwrites
    ]
    if all(reader < writer for reader, writer in wishes):
        return list(units)
    definer: dict[Buffer, int] = {buffer: n for n, unit in enumerate(units) for buffer in unit.writes}
    needs = [(definer[buffer], n) for n, unit in enumerate(units) for buffer in unit.reads if buffer in definer]
    needs += itertools.pairwise(n for n, unit in enumerate(units) if has_effects(unit.instruction))

    followers: list[list[tuple[int, int]]] = [[] for _ in units]
    waiting = [[0, 0] for _ in units]  # on needs, and on wishes
    for kind, edges in enumerate((needs, wishes)):
        for before, after in edges:
            followers[before].append((after, kind))
            waiting[after][kind] += 1
    ready = sorted((wished > 0, n) for n, (needed, wished) in enumerate(waiting) if not needed)
    ordered: dict[int, Unit] = {}
    while ready:
        _, n = heapq.heappop(ready)
        if n in ordered:
            continue
        ordered[n] = units[n]
        for after, kind in followers[n]:
            waiting[after][kind] -= 1
            if not waiting[after][0]:
                heapq.heappush(ready, (waiting[after][1] > 0, after))
    return list(ordered.values())
