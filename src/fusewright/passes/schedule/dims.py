"""A loop's axes, with those that every access walks together joined into one."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from fusewright.ir.indexing import ZERO, Index, Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import indices


class Dim(NamedTuple):
    """Neighbouring axes. Counting on past the end of the last, with the others at zero, visits them all."""

    axis: Var
    extent: int
    absorbed: tuple[Var, ...] = ()

    def at(self, index: Index) -> dict[Var, Index]:
        return {**dict.fromkeys(self.absorbed, ZERO), self.axis: index}


def dims_of(loop: ir.Map) -> list[Dim]:
    dims = [Dim(loop.axes[-1], loop.axes[-1].extent)]
    used = set(indices(loop.body)) if len(loop.axes) > 1 else set()
    for axis in reversed(loop.axes[:-1]):
        inner = dims[0]
        if all(_walks_together(index, axis, inner) for index in used):
            dims[0] = Dim(inner.axis, inner.extent * axis.extent, (*inner.absorbed, axis))
        else:
            dims.insert(0, Dim(axis, axis.extent))
    return dims


def _walks_together(index: Index, outer: Var, inner: Dim) -> bool:
    step = index.stride(inner.axis)
    return step is not None and index.stride(outer) == step * inner.extent


def volume(dims: Iterable[Dim]) -> int:
    return math.prod(dim.extent for dim in dims)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def even_block(count: int, largest: int) -> int:
    """A block size, at most `largest`, that leaves the last block nearly as full as the others."""
    return ceil_div(count, ceil_div(count, max(largest, 1)))
