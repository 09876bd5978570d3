"""Rows that are too short for lanes along them. Each lane takes a row, from a tile into which they are transposed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from fusewright.ir.indexing import Index, Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, extent
from fusewright.ir.kernel.ir import Buffer, Statement
from fusewright.passes.cost import cpu as cost


class ShortRows(NamedTuple):
    """Each iteration of a loop keeps to the `length` elements of a buffer from `origin` on."""

    buffer: Buffer
    origin: Index
    length: int
    side: int  # of the squares in which they are transposed
    is_read: bool
    is_written: bool

    def cost(self, lanes: int) -> float:
        """The instructions that move so many rows into their tile, or out, or both."""
        vectors = math.ceil(self.length / self.side) * lanes
        return vectors * (1 + self.side.bit_length()) * (self.is_read + self.is_written)


def find_short_rows(loop: ir.Map, axis: Var, lanes: int) -> list[ShortRows]:
    done, found = effects(loop.body), []
    for buffer in dict.fromkeys([*done.loads, *done.stores]):
        loads, stores = done.loads.get(buffer, []), done.stores.get(buffer, [])
        outside = {_without(index, done.variables) for index in (*loads, *stores)}
        if len(outside) > 1 or (start := outside.pop()) is None or buffer in done.updated:
            continue
        offsets = [index - start for index in (*loads, *stores)]
        first = min(offset.lo for offset in offsets)
        length = max(offset.hi for offset in offsets) + 1 - first
        side = cost.square_side(length, lanes)
        if not side or not cost.is_short_row(start.stride(axis) or 0, length) or buffer.dtype.itemsize < 4:
            continue
        # A guarded load may fall outside the buffer, and a row is written back whole.
        origin = start + first
        if (
            origin.lo >= 0
            and origin.hi + length <= buffer.size
            and (not stores or _stored(loop.body, buffer) == length)
        ):
            found.append(ShortRows(buffer, origin, length, side, bool(loads), bool(stores)))
    return found


def _without(index: Index, inner: set[Var]) -> Index | None:
    """The terms that the inner variables leave alone, unless some term mixes those with others."""
    terms = {atom: factor for atom, factor in index.terms.items() if not atom.vars <= inner}
    return Index(terms, 0) if all(inner.isdisjoint(atom.vars) for atom in terms) else None


def _stored(body: Sequence[Statement], buffer: Buffer, axes: Sequence[Var] = ()) -> int:
    """How many elements it is sure to write, inside loops over these axes. No two stores share one."""
    count = 0
    for statement in body:
        if isinstance(statement, ir.Store):
            count += extent(axes) if statement.buffer is buffer and statement.index.vars.issuperset(axes) else 0
        elif isinstance(statement, ir.Map):
            count += _stored(statement.body, buffer, [*axes, *statement.axes])
        elif isinstance(statement, ir.For) and not statement.limit and not statement.through_memory:
            count += _stored(statement.body, buffer, [*axes, statement.axis])
    return count
