"""Another order for the elements of a buffer. Any program means the same once all its accesses follow that."""

from __future__ import annotations

import functools
from typing import NamedTuple

from fusewright.ir.indexing import Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, flat, walk
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.ir import Buffer, Kernel
from fusewright.ir.program.steps import Copy, Launch
from fusewright.passes.lower.tidying import AxisSplitter, split_divided_axes
from fusewright.passes.schedule.cpu import guards


class Order(NamedTuple):
    """The buffer is taken as matrices with so many `rows` of this `length`, and each is kept transposed."""

    rows: int
    length: int

    def place(self, index: Index, size: int) -> Index:
        """An index that falls outside the buffer may land anywhere."""
        rows, length = self
        place = index // length + index % length * rows
        return place + index // (rows * length) * (rows * length - rows) if size > rows * length else place


Orders = dict[Buffer, Order]


def reordered(kernel: Kernel, orders: Orders) -> Kernel:
    return Kernel(kernel.params, split_divided_axes(_Reorderer(kernel, orders).run(kernel.body)))


def without_strays(kernel: Kernel) -> Kernel:
    """The side of a concatenate that is not taken reads into the next row, which in another order lies elsewhere."""
    kinds = set(map(type, walk(kernel.body)))
    can_split = ir.Within in kinds and kinds.isdisjoint((ir.Sort, ir.Accumulate))
    return Kernel(kernel.params, guards.split_at_guards(kernel.body, kernel.params)) if can_split else kernel


def transposes(copy: Copy, orders: Orders) -> bool:
    return orders.get(copy.source) != orders.get(copy.target)


def as_launch(copy: Copy, orders: Orders) -> Launch:
    """Of one that transposes."""
    source, target, builder = copy.source, copy.target, Builder()
    rows, length = orders.get(source) or orders[target]
    with builder.map(axes := [ir.axis(size) for size in (source.size // (rows * length), rows, length) if size > 1]):
        builder.store(target, flat(axes), builder.load(source, flat(axes)))
    kernel = reordered(Kernel((source, target), builder.body), orders)
    return Launch("copy", kernel, [source, target], [target], copy=copy)


class _Reorderer(AxisSplitter):
    """An axis that counts the rows of several matrices is split at once, which spares most kernels a second copy."""

    def __init__(self, kernel: Kernel, orders: Orders) -> None:
        done, splits = effects(kernel.body), {}
        for buffer, (rows, length) in orders.items():
            for index in (*done.loads.get(buffer, ()), *done.stores.get(buffer, ())):
                counting = (axis for axis in index.vars if index.terms.get(axis) == length)
                splits.update({axis: rows for axis in counting if axis.extent > rows and not axis.extent % rows})
        super().__init__(splits)
        self._orders, self._place = orders, functools.cache(Order.place)

    def address(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        order, index = self._orders.get(buffer), self.index(index)
        return buffer, self._place(order, index, buffer.size) if order else index
