"""Rows that are too short for lanes along them. Each lane takes a row, from a tile into which they are transposed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from fusewright.ir.indexing import Index, Var
from fusewright.ir.indexing.expressions import Atom
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects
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

    @property
    def is_narrow(self) -> bool:
        """Its squares then fill only part of a register, and a load of two would wait long for their stores."""
        return self.buffer.dtype.itemsize < 4

    def cost(self, lanes: int) -> float:
        """The instructions that move so many rows into their tile, or out, or both."""
        vectors = math.ceil(self.length / self.side) * lanes
        is_slower = self.is_narrow or self.length >= 16  # than this count says, beside lanes along such a row
        return vectors * (self.side.bit_length() + is_slower) * (self.is_read + self.is_written)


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
        reads_past = not stores and length > 4 and buffer.dtype.itemsize < 4  # or a square would be too few bytes
        side = cost.square_side(max(length, 8) if reads_past else length, lanes)
        if not side or not cost.is_short_row(start.stride(axis) or 0, length, buffer.dtype.itemsize):
            continue
        # A guarded load may fall outside the buffer, and a row is written back whole.
        origin = start + first
        is_inside = origin.lo >= 0 and origin.hi + length <= buffer.size
        if is_inside and (not stores or _fills(loop.body, buffer, origin, length)):
            found.append(ShortRows(buffer, origin, length, side, bool(loads), bool(stores)))
    return found


def _without(index: Index, inner: set[Var]) -> Index | None:
    """The terms that the inner variables leave alone, unless some term mixes those with others."""
    terms = {atom: factor for atom, factor in index.terms.items() if not atom.vars <= inner}
    return Index(terms, 0) if all(inner.isdisjoint(atom.vars) for atom in terms) else None


def _fills(body: Sequence[Statement], buffer: Buffer, origin: Index, length: int) -> bool:
    """Is it sure to write the whole row? Stores may overlap, as the updates in one trip of a loop do."""
    is_written = np.zeros(length, bool)
    for store, axes in _sure_stores(body, {}):
        if store.buffer is buffer and (offset := store.index - origin).terms.keys() <= axes.keys():
            steps = (factor * np.arange(axes[axis]) for axis, factor in offset.terms.items())
            is_written[reduce(np.add.outer, steps, np.array(offset.const))] = True
    return bool(is_written.all())


def _sure_stores(body: Sequence[Statement], axes: dict[Atom, int]) -> Iterator[tuple[ir.Store, dict[Atom, int]]]:
    """Those that always run, each with the extents of the loops around it."""
    for statement in body:
        if isinstance(statement, ir.Store):
            yield statement, axes
        elif isinstance(statement, ir.Map):
            yield from _sure_stores(statement.body, axes | {axis: axis.extent for axis in statement.axes})
        elif isinstance(statement, ir.For) and not statement.limit and not statement.through_memory:
            yield from _sure_stores(statement.body, axes | {statement.axis: statement.axis.extent})
