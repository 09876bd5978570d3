"""Simulated memory. Every allocation and variable is a region, whose number is the high bits of its addresses."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.errors import Error, OutOfMemory

OFFSET_BITS = 38
OFFSET_MASK = (1 << OFFSET_BITS) - 1
FIRST_ALLOCATION = 1 << 20  # lower numbers are a module's variables, and 0 is null
WIDEST_ACCESS = 32

# Reading what nothing wrote gives NaN or -1, which a test notices.
_UNWRITTEN = 0xFF


class SimulationError(Error):
    """The PTX is not understood, or did something that a GPU would fault on or leave undefined."""


def padded(size: int) -> int:
    return -(-size // WIDEST_ACCESS) * WIDEST_ACCESS


class Region:
    """`copies` rows of `size` bytes: one in all, or one for each block or thread."""

    __slots__ = ("_columns", "name", "rows", "size", "space", "stride")

    def __init__(self, name: str, space: str, size: int, copies: int = 1, initial: bytes = b"") -> None:
        self.name = name
        self.space = space
        self.size = size
        self.stride = padded(size)
        self.rows = np.full((copies, self.stride), _UNWRITTEN, np.uint8)
        if initial:
            self.rows[:, : len(initial)] = np.frombuffer(initial, np.uint8)
        self._columns: dict[tuple[np.dtype[Any], int], list[NDArray[Any]]] = {}

    def columns(self, dtype: np.dtype[Any], count: int) -> list[NDArray[Any]]:
        """The memory as vectors of `count` elements: an array for each lane."""
        columns = self._columns.get((dtype, count))
        if columns is None:
            elements = self.rows.reshape(-1).view(dtype)
            columns = self._columns[dtype, count] = [elements[lane::count] for lane in range(count)]
        return columns


class Memory:
    """A device's global memory. No address is given out twice, so a use after `free` is noticed."""

    def __init__(self) -> None:
        self.regions: dict[int, Region] = {}
        self._numbers = itertools.count(FIRST_ALLOCATION)

    def allocate(self, size: int) -> int:
        if not 0 <= size <= OFFSET_MASK:
            raise SimulationError(f"cannot allocate {size} bytes of device memory")
        number = next(self._numbers)
        try:
            self.regions[number] = Region(f"the allocation at {number << OFFSET_BITS:#x}", "global", size)
        except MemoryError:
            raise OutOfMemory(f"out of memory while allocating {size} bytes on the simulated device") from None
        return number << OFFSET_BITS

    def free(self, address: int) -> None:
        if address & OFFSET_MASK or self.regions.pop(address >> OFFSET_BITS, None) is None:
            raise SimulationError(f"cannot free {address:#x}, which is not the start of a live allocation")

    def view(self, address: int, size: int) -> NDArray[np.uint8]:
        """Those bytes, to read or write."""
        region, start = self.regions.get(address >> OFFSET_BITS), address & OFFSET_MASK
        if region is None:
            raise SimulationError(f"out-of-bounds access: {address:#x} is in no live allocation")
        if not 0 <= size <= region.size - start:
            raise SimulationError(
                f"out-of-bounds access: {size} bytes at offset {start} of {region.name}, which has {region.size}"
            )
        return region.rows[0, start : start + size]
