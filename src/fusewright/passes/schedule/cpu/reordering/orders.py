"""Another order for the elements of a buffer. Any program means the same once all its accesses follow that."""

from __future__ import annotations

import functools
from typing import NamedTuple

from fusewright.ir.indexing import Index
from fusewright.ir.kernel.analysis import effects
from fusewright.ir.kernel.ir import Buffer, Kernel
from fusewright.ir.program.steps import Copy
from fusewright.passes.lower.tidying import AxisSplitter, split_divided_axes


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


def transposes(copy: Copy, orders: Orders) -> bool:
    return orders.get(copy.source) != orders.get(copy.target)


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
