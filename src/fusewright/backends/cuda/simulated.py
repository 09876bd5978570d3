"""The simulator as a `Gpu`."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from fusewright.backends.cuda.gpu import bytes_of
from fusewright.backends.cuda.simulator import Memory, PtxModule
from fusewright.backends.cuda.simulator.cublas import gemm_strided_batched_ex
from fusewright.errors import Error

_DLPACK_CPU = 1


@functools.cache
def open_simulator(ordinal: int) -> SimulatedGpu:
    if ordinal:
        raise Error(f"there is no device {ordinal}: the simulator has only device 0")
    return SimulatedGpu()


class SimulatedGpu:
    name = "cuda-sim:0"
    dlpack_device = (_DLPACK_CPU, 0)

    def __init__(self) -> None:
        self.memory = Memory()
        self._stream = threading.Lock()

    def current(self) -> AbstractContextManager[object]:
        return nullcontext()

    def allocate(self, size: int) -> int:
        return self.memory.allocate(size)

    def free(self, address: int, was_exported: bool) -> None:
        self.memory.free(address)

    def upload(self, address: int, array: np.ndarray) -> None:
        self.memory.view(address, array.nbytes)[:] = bytes_of(array)

    def download(self, array: np.ndarray, address: int) -> None:
        bytes_of(array)[:] = self.memory.view(address, array.nbytes)

    def copy(self, target: int, source: int, size: int) -> None:
        self.memory.view(target, size)[:] = self.memory.view(source, size)

    def load(self, ptx: str) -> PtxModule:
        return PtxModule(ptx)

    def launch(self, module: PtxModule, name: str, groups: int, threads: int, addresses: Sequence[int]) -> None:
        with self._stream:
            module.launch(name, groups, threads, list(addresses), self.memory)

    def gemm(self, arguments: Sequence[Any]) -> None:
        gemm_strided_batched_ex(self.memory, *arguments)

    def synchronize(self) -> None:
        """Everything has finished by the time that it returns."""

    def export(self, address: int, size: int) -> int:
        return int(self.memory.view(address, size).ctypes.data)

    def pinned(self, size: int) -> np.ndarray:
        return np.empty(size, np.uint8)

    def feed_in(self, pinned: np.ndarray) -> int:
        address = self.allocate(pinned.nbytes)
        self.upload(address, pinned)
        return address

    def feed_out(self, pinned: np.ndarray, address: int) -> None:
        self.download(pinned, address)
