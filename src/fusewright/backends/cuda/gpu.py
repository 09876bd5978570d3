"""The little that the runtime asks of a GPU, whether it is real or simulated."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

# An atomic takes a whole word, and LLVM may widen an aligned load to a whole vector.
_GRANULE = 16


class Gpu(Protocol):
    """Memory, copies, launches and GEMMs take effect in the order asked for. Arrays are contiguous and not empty."""

    name: str
    dlpack_device: tuple[int, int]

    def current(self) -> AbstractContextManager[object]:
        """Makes many calls in a row quicker."""

    def allocate(self, size: int) -> int: ...

    def free(self, address: int, was_exported: bool) -> None: ...

    def upload(self, address: int, array: np.ndarray) -> None: ...

    def download(self, array: np.ndarray, address: int) -> None: ...

    def copy(self, target: int, source: int, size: int) -> None: ...

    def load(self, ptx: str) -> Any:
        """A module, which stays for as long as this object does."""

    def launch(self, module: Any, name: str, groups: int, threads: int, addresses: Sequence[int]) -> None: ...

    def gemm(self, arguments: Sequence[Any]) -> None: ...

    def synchronize(self) -> None: ...

    def export(self, address: int, size: int) -> int:
        """The pointer that other libraries know the memory by."""

    def pinned(self, size: int) -> np.ndarray:
        """Bytes of the host's memory that the GPU can copy to and from on its own."""

    def feed_in(self, pinned: np.ndarray) -> int:
        """New memory with these bytes. It does not wait for kernels, which run on meanwhile."""

    def feed_out(self, pinned: np.ndarray, address: int) -> None: ...


class Allocation:
    """Memory on a GPU, for as long as this object lives."""

    def __init__(self, gpu: Gpu, address: int) -> None:
        self.gpu = gpu
        self.address = address
        self._exports: list[None] = []
        if address:
            weakref.finalize(self, _free, gpu, address, self._exports).atexit = False

    @staticmethod
    def of(gpu: Gpu, size: int) -> Allocation:
        return Allocation(gpu, gpu.allocate(size + -size % _GRANULE) if size else 0)

    @staticmethod
    def holding(gpu: Gpu, array: np.ndarray) -> Allocation:
        allocation = Allocation.of(gpu, array.nbytes)
        if array.nbytes:
            gpu.upload(allocation.address, array)
        return allocation

    def export(self, size: int) -> int:
        self.gpu.synchronize()
        self._exports[:] = [None]
        return self.gpu.export(self.address, size) if size else 0


def _free(gpu: Gpu, address: int, exports: list[None]) -> None:
    gpu.free(address, was_exported=bool(exports))


def bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)
