"""Keeps freed memory for the next request of its size. That is quick, and makes addresses recur."""

from __future__ import annotations

import contextlib
import heapq
from collections.abc import Callable

from fusewright.errors import Error


class Chunks:
    """With more than `spare_bytes` idle, they go back before new memory is taken. Each change is one atomic step."""

    def __init__(self, allocate: Callable[[int], int], free: Callable[[int], None], spare_bytes: int) -> None:
        self._allocate, self._free, self._spare_bytes = allocate, free, spare_bytes
        self._sizes: dict[int, int] = {}
        self._spare: dict[int, list[int]] = {}

    def take(self, size: int) -> int:
        try:
            return heapq.heappop(self._spare[size])
        except (KeyError, IndexError):
            pass
        if sum(each * len(heap) for each, heap in list(self._spare.items())) > self._spare_bytes:
            self.trim()
        address = self.making_room(lambda: self._allocate(size))
        self._sizes[address] = size
        return address

    def making_room(self, allocate: Callable[[], int]) -> int:
        """A chunk that is not from `take` is freed, and not kept, when it is given back."""
        try:
            return allocate()
        except Error:
            self.trim()
            return allocate()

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
