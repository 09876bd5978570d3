"""The little that the runtime asks of a GPU, whoever makes it, and whether it is real or simulated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from fusewright.backends.gpu.command_lists import CommandList
from fusewright.backends.gpu.leftovers import Leftovers
from fusewright.backends.gpu.script import Command

Addresses = tuple[int, ...]
Prepared = Callable[[Addresses], int]  # starts a command list; if that has a decision, it waits and returns it
Transfers = Sequence[tuple[int, np.ndarray]]  # an address on the device, and an array on the host

# An atomic takes a whole word, and a compiler may widen an aligned load to a whole vector.
_GRANULE = 16

_LEFTOVERS = Leftovers()
when_dropped, free_dropped = _LEFTOVERS.watch, _LEFTOVERS.sweep


class Gpu(Protocol):
    """Memory, copies and command lists take effect in the order asked for. Arrays are contiguous and not empty."""

    name: str
    dlpack_device: tuple[int, int]

    def current(self) -> AbstractContextManager[object]:
        """Makes many calls in a row quicker."""

    def allocate(self, size: int) -> int: ...

    def free(self, address: int, was_exported: bool) -> None: ...

    def upload(self, transfers: Transfers) -> None:
        """The arrays may change as soon as this returns."""

    def download(self, transfers: Transfers) -> None:
        """Waits for all earlier work, even with nothing to transfer."""

    def copy(self, destination: int, source: int, size: int) -> None: ...

    def load(self, code: Any) -> Any:
        """A module, whose kernels stay for as long as it does."""

    def prepare(self, module: Any, listed: CommandList) -> Prepared:
        """Called once for each command list. Several threads may run the result at once."""

    def measure(self, module: Any, listed: CommandList, addresses: Addresses) -> list[float]:
        """Runs the commands one at a time, and gives the seconds that each took on the device."""

    def synchronize(self) -> None: ...

    def export(self, address: int, size: int) -> int:
        """The pointer that other libraries know the memory by, even of size 0. With none, raises BufferError."""

    def pinned(self, size: int) -> np.ndarray:
        """Bytes of the host's memory that the GPU can copy to and from on its own."""

    def feed_in(self, pinned: np.ndarray) -> int:
        """New memory with these bytes. It does not wait for kernels, which run on meanwhile."""

    def feed_out(self, pinned: np.ndarray, address: int) -> None: ...


class Allocation:
    """Memory on a GPU. Once this object is gone, `free_dropped` frees it, as making the next one does."""

    __slots__ = ("__weakref__", "_exports", "address", "gpu")

    def __init__(self, gpu: Gpu, address: int) -> None:
        self.gpu = gpu
        self.address = address
        self._exports: list[None] = []
        if address:
            when_dropped(self, _free, gpu, address, self._exports)

    @staticmethod
    def of(gpu: Gpu, size: int) -> Allocation:
        free_dropped()
        return Allocation(gpu, gpu.allocate(size + -size % _GRANULE) if size else 0)

    @staticmethod
    def holding(gpu: Gpu, array: np.ndarray) -> Allocation:
        allocation = Allocation.of(gpu, array.nbytes)
        if array.nbytes:
            gpu.upload([(allocation.address, array)])
        return allocation

    def export(self, size: int) -> int:
        self.gpu.synchronize()
        pointer = self.gpu.export(self.address, size)
        self._exports[:] = [None]
        return pointer


def _free(gpu: Gpu, address: int, exports: list[None]) -> None:
    gpu.free(address, bool(exports))


class HostBytes:
    """Memory of the host's that a driver gave. An array made from this object keeps it alive."""

    def __init__(self, address: int, size: int) -> None:
        self.address = address
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, False)}


def one_by_one(gpu: Gpu, listed: CommandList, start: Callable[[Command, list[int]], None]) -> Prepared:
    """For a GPU with nothing to prepare. `start` takes a command and the addresses of its buffers."""

    def run(addresses: Addresses) -> int:
        for command in listed.commands:
            start(command, [addresses[n] for n in command.buffers])
        return read_decision(gpu, listed, addresses)

    return run


def read_decision(gpu: Gpu, listed: CommandList, addresses: Addresses) -> int:
    if not listed.decision:
        return 0
    value = np.empty((), f"i{listed.decision.byte_count}")
    gpu.download([(addresses[listed.decision.buffer], value)])
    return int(value)


def bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)
