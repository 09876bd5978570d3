"""Keeps freed device memory for the next request of its size. That is quick, and makes addresses recur."""

from __future__ import annotations

import contextlib
import heapq
from collections.abc import Callable

from fusewright.errors import Error

_SPARE_BYTES = 1 << 30  # more than this goes back before new memory is taken


class Blocks:
    """No lock is taken, because a finaliser may free a block at any moment. Each change is one atomic step."""

    def __init__(self, allocate: Callable[[int], int], free: Callable[[int], None]) -> None:
        self._allocate, self._free = allocate, free
        self._sizes: dict[int, int] = {}
        self._spare: dict[int, list[int]] = {}

    def take(self, size: int) -> int:
        try:
            return heapq.heappop(self._spare[size])
        except (KeyError, IndexError):
            pass
        if sum(each * len(heap) for each, heap in list(self._spare.items())) > _SPARE_BYTES:
            self.trim()
        try:
            address = self._allocate(size)
        except Error:
            self.trim()
            address = self._allocate(size)
        self._sizes[address] = size
        return address

    def give_back(self, address: int) -> None:
        if size := self._sizes.get(address):
            heapq.heappush(self._spare.setdefault(size, []), address)
        else:
            self._free(address)

    def trim(self) -> None:
        for heap in list(self._spare.values()):
            with contextlib.suppress(IndexError):
                while address := heap.pop():
                    del self._sizes[address]
                    self._free(address)
