"""Gives each large loop of a kernel a kernel of its own, since only a kernel's one loop can be shared among threads."""

from __future__ import annotations

import itertools
from collections.abc import Collection

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import backward_slice, effects, is_pure, uses, walk, work
from fusewright.ir.kernel.ir import Buffer, Statement


def separate_loops(body: list[Statement], params: Collection[Buffer], large_work: int) -> list[list[Statement]]:
    """The bodies, in order; just the given one if more than parameters would pass between them."""

    def alone(statement: Statement) -> Statement | None:
        return statement if isinstance(statement, ir.Map) and work([statement]) >= large_work else None

    written = set(effects(body).writes)
    earlier: list[Statement] = []
    pieces: list[list[Statement]] = []
    owners: dict[Buffer, int] = {}
    for _, run in itertools.groupby(body, alone):
        own = list(run)
        repeated = backward_slice(earlier, (used for statement in walk(own) for used in uses(statement)))
        earlier += own
        if all(map(is_pure, own)):
            continue
        done = effects(own)
        local = [buffer for buffer in (*done.reads, *done.writes) if buffer not in params]
        if any(owners.setdefault(buffer, len(pieces)) != len(pieces) for buffer in local):
            return [body]
        if not all(map(is_pure, repeated)) or not written.isdisjoint(effects(repeated).loads):
            return [body]
        pieces.append([*repeated, *own])
    return pieces
