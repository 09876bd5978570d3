"""Recognises a sum of products in which each factor is reused, whichever op it came from."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from fusewright.ir.indexing import Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import dependents, effects, extent, is_pure, padded_load
from fusewright.ir.kernel.combiners import plain_opcode
from fusewright.ir.kernel.ir import Value

_PRODUCTS = ("multiply", "multiply_add_words")  # the second adds to zero


class Contraction(NamedTuple):
    """A `Map` whose points each compute the `total` of `across * along` over the axes of `inner`.

    `along` varies with the columns and `across` with the rows; both or neither vary with the batch axes.
    The loop's last axis is a column.
    """

    axes: tuple[Var, ...]
    inner: ir.Map
    product: ir.Op
    across: Value
    along: Value
    batch: tuple[Var, ...]
    rows: tuple[Var, ...]
    columns: tuple[Var, ...]

    @property
    def total(self) -> Value:
        return self.inner.reductions[0].results[0]

    @property
    def word(self) -> int:
        """How many products each term sums."""
        return 1 if self.product.opcode == "multiply" else self.total.dtype.bits // int(self.product.detail[0].bits)

    @property
    def is_in_pairs(self) -> bool:
        """Of bf16."""
        return self.word > 1 and self.total.dtype.is_float

    @property
    def matrices(self) -> int:
        """Into how many equal runs the loop can be cut without cutting through a matrix."""
        return extent(itertools.takewhile(self.batch.__contains__, self.axes))

    @property
    def leading_rows(self) -> int:
        """And without cutting through a row."""
        return extent(itertools.takewhile(lambda axis: axis not in self.columns, self.axes))

    @property
    def depth(self) -> int:
        return extent(self.inner.axes)

    @property
    def along_bytes(self) -> int:
        """Of one matrix."""
        return extent(self.columns) * self.depth * self.along.dtype.itemsize

    @property
    def factors_bytes(self) -> int:
        return extent(self.batch) * (extent(self.rows) + extent(self.columns)) * self.depth * self.along.dtype.itemsize

    @property
    def is_plain(self) -> bool:
        return len(self._loads) == 2

    @property
    def terms_are_near(self) -> bool:
        """Do those of each sum lie side by side, in both factors?"""
        return all(load.index.stride(self.inner.axes[-1]) == 1 for load in self._loads)

    @property
    def _loads(self) -> list[ir.Load]:
        narrow = (x.args[0] if isinstance(x, ir.Op) and x.opcode == "widen" else x for x in (self.across, self.along))
        return [load for x in narrow if isinstance(load := padded_load(x) or x, ir.Load)]


def find_contraction(loop: ir.Map) -> Contraction | None:
    if len(loop.axes) < 2 or loop.reductions:
        return None
    nested = [statement for statement in loop.body if not isinstance(statement, (Value, ir.Bind, ir.Store))]
    if len(nested) != 1 or not isinstance(inner := nested[0], ir.Map):
        return None
    if len(inner.reductions) != 1 or plain_opcode(inner.reductions[0].combiner) != "add":
        return None
    (product,) = inner.reductions[0].values
    if not isinstance(product, ir.Op) or product.opcode not in _PRODUCTS or not all(map(is_pure, inner.body)):
        return None
    if _reads_own_local(loop):
        return None
    varying = dependents(loop.body, loop.axes)
    for across, along in (product.args[:2], product.args[1::-1]):
        first, second = varying.get(across, frozenset()), varying.get(along, frozenset())
        rows = tuple(axis for axis in loop.axes if axis in first and axis not in second)
        columns = tuple(axis for axis in loop.axes if axis in second and axis not in first)
        if rows and loop.axes[-1] in columns:
            batch = tuple(axis for axis in loop.axes if axis not in rows and axis not in columns)
            return Contraction(loop.axes, inner, product, across, along, batch, rows, columns)
    return None


def _reads_own_local(loop: ir.Map) -> bool:
    """What each point keeps in a local differs from point to point, though no index says so."""
    stored = {s.buffer for s in loop.body if isinstance(s, ir.Store) and s.index.vars.isdisjoint(loop.axes)}
    return bool(stored) and not stored.isdisjoint(effects(loop.body).loads)
