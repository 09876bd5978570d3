"""The simulator as a `Gpu`."""

from __future__ import annotations

import functools
import threading
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from fusewright.backends.cuda.gemm import Gemm
from fusewright.backends.cuda.simulator import Memory, PtxModule
from fusewright.backends.cuda.simulator.cublas import gemm_strided_batched_ex
from fusewright.backends.gpu.batches import Batch, Work
from fusewright.backends.gpu.interface import Addresses, Prepared, Transfers, bytes_of, one_by_one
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

    def upload(self, transfers: Transfers) -> None:
        for address, array in transfers:
            self.memory.view(address, array.nbytes)[:] = bytes_of(array)

    def download(self, transfers: Transfers) -> None:
        for address, array in transfers:
            bytes_of(array)[:] = self.memory.view(address, array.nbytes)

    def copy(self, target: int, source: int, size: int) -> None:
        self.memory.view(target, size)[:] = self.memory.view(source, size)

    def load(self, ptx: str) -> PtxModule:
        return PtxModule(ptx)

    def prepare(self, module: PtxModule, batch: Batch) -> Prepared:
        return one_by_one(self, batch, functools.partial(self._do, module))

    def measure(self, module: PtxModule, batch: Batch, addresses: Addresses) -> list[float]:
        times = []
        for work in batch.works:
            start = time.perf_counter()
            self._do(module, work, [addresses[n] for n in work.args])
            times.append(time.perf_counter() - start)
        return times

    def _do(self, module: PtxModule, work: Work, args: list[int]) -> None:
        if work.kind == "launch":
            name, groups, threads = work.details
            with self._stream:
                module.launch(name, groups, threads, args, self.memory)
        elif work.kind == "copy":
            self.copy(args[0], args[1], work.details)
        else:
            arguments: tuple[Any, ...] = Gemm.from_json(work.details).arguments(*args)
            gemm_strided_batched_ex(self.memory, *arguments)

    def synchronize(self) -> None:
        """Everything has finished by the time that it returns."""

    def export(self, address: int, size: int) -> int:
        return int(self.memory.view(address, size).ctypes.data) if size else 0

    def pinned(self, size: int) -> np.ndarray:
        return np.empty(size, np.uint8)

    def feed_in(self, pinned: np.ndarray) -> int:
        address = self.allocate(pinned.nbytes)
        self.upload([(address, pinned)])
        return address

    def feed_out(self, pinned: np.ndarray, address: int) -> None:
        self.download([(address, pinned)])
