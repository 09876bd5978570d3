"""A real GPU, through NVIDIA's driver API: its primary context, a memory pool, and streams for work and for feeds."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import itertools
import mmap
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fusewright.backends.cuda.chunks import Chunks
from fusewright.backends.cuda.cublas import INSTALL, Cublas
from fusewright.backends.cuda.graphs import Replays, Start
from fusewright.backends.gpu.command_lists import CommandList
from fusewright.backends.gpu.interface import (
    Addresses,
    HostBytes,
    Prepared,
    Transfers,
    free_dropped,
    read_decision,
    when_dropped,
)
from fusewright.backends.gpu.script import Command, Copy, Launch
from fusewright.backends.gpu.size_classes import size_class
from fusewright.errors import Error

_DLPACK_CUDA = 2
_LOG_BYTES = 4096
_SPARE_BYTES, _SPARE_PINNED_BYTES = 1 << 30, 256 << 20
_WITHOUT_GPU = 'target="cuda-sim" runs the same code with no GPU'
_OPENING = threading.RLock()


class Driver:
    """The bindings, with every status checked."""

    def __init__(self) -> None:
        try:
            self.api = importlib.import_module("cuda.bindings.driver")
        except ImportError:
            raise Error(f"the cuda target needs NVIDIA's cuda-bindings, which is not installed: {INSTALL}") from None
        try:
            self.call("cuInit", 0)
        except RuntimeError:
            cause = "the cuda target needs NVIDIA's driver, and its library libcuda was not found"
            raise Error(f"{cause}: install it from https://www.nvidia.com/drivers; {_WITHOUT_GPU}") from None
        except Error as error:
            raise Error(f"NVIDIA's driver has no GPU to offer ({error}); {_WITHOUT_GPU}") from None

    def call(self, name: str, *args: Any) -> Any:
        status, *values = getattr(self.api, name)(*args)
        if status:
            known, meaning = self.api.cuGetErrorString(status)
            raise Error(f"{name} failed with {status.name}{'' if known else f': {meaning.decode()}'}")
        return values[0] if values else None

    def device(self, ordinal: int) -> Any:
        if ordinal >= (count := self.call("cuDeviceGetCount")):
            raise Error(f"there is no device {ordinal}: NVIDIA's driver finds {count} GPU{'s' * (count != 1)}")
        return self.call("cuDeviceGet", ordinal)

    def attribute(self, name: str, device: Any) -> int:
        attribute = getattr(self.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.call("cuDeviceGetAttribute", attribute, device))


@functools.cache
def find_capability(ordinal: int) -> int | None:
    """90 for compute capability 9.0; None with no such GPU. This makes no context."""
    try:
        driver = Driver()
        major, minor = (driver.attribute(f"COMPUTE_CAPABILITY_{n}", driver.device(ordinal)) for n in ("MAJOR", "MINOR"))
    except Error:
        return None
    return 10 * major + minor


def open_gpu(ordinal: int) -> DriverGpu:
    with _OPENING:
        return _open(ordinal)


@functools.cache
def _open(ordinal: int) -> DriverGpu:
    return DriverGpu(Driver(), ordinal)


class _Module:
    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.functions: dict[str, Any] = {}


class DriverGpu:
    def __init__(self, driver: Driver, ordinal: int) -> None:
        self.name = f"cuda:{ordinal}"
        self.dlpack_device = (_DLPACK_CUDA, ordinal)
        self._driver = driver
        self._process = os.getpid()
        self._threads = threading.local()
        self._cublas: Cublas | None = None
        api, device = driver.api, driver.device(ordinal)
        if not driver.attribute("MEMORY_POOLS_SUPPORTED", device):
            raise Error(f"{self.name} has no stream-ordered memory pools, which the cuda target needs")
        self._context = driver.call("cuDevicePrimaryCtxRetain", device)
        flags = int(api.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._stream, self._feed_stream, self._capture_stream = (self._call("cuStreamCreate", flags) for _ in range(3))
        self._capturing = threading.RLock()
        properties = api.CUmemPoolProps()
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = ordinal
        self._pool = self._call("cuMemPoolCreate", properties)
        # Otherwise each wait for the stream would hand all free memory back to the system.
        threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        self._call("cuMemPoolSetAttribute", self._pool, threshold, api.cuuint64_t((1 << 64) - 1))
        self._chunks = Chunks(
            lambda size: self._from_pool(size, self._stream),
            lambda address: self._release(("cuMemFreeAsync", address, self._stream)),
            _SPARE_BYTES,
        )
        self._pinned = Chunks(
            lambda size: int(self._call("cuMemHostAlloc", size, api.CU_MEMHOSTALLOC_PORTABLE)),
            lambda address: self._release(("cuMemFreeHost", address)),
            _SPARE_PINNED_BYTES,
        )

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Another library's context is current again afterwards."""
        if os.getpid() != self._process:
            raise Error("CUDA cannot be used after a fork; start worker processes with the spawn method")
        was_current = getattr(self._threads, "is_current", False)
        self._driver.call("cuCtxPushCurrent", self._context)
        try:
            self._threads.is_current = True
            yield
        finally:
            self._threads.is_current = was_current
            self._driver.call("cuCtxPopCurrent")

    def _call(self, name: str, *args: Any) -> Any:
        if getattr(self._threads, "is_current", False):
            return self._driver.call(name, *args)
        with self.current():
            return self._driver.call(name, *args)

    def _release(self, *calls: tuple[Any, ...]) -> None:
        """For clean-ups, which have nobody to tell. An error that breaks the context is raised by the next call.

        Some wait for the whole context, which the driver refuses to do while another thread captures.
        """
        with contextlib.suppress(Error), self.current(), self._capturing:
            for call in calls:
                self._call(*call)

    def _from_pool(self, size: int, stream: Any) -> int:
        return int(self._call("cuMemAllocFromPoolAsync", size, self._pool, stream))

    def allocate(self, size: int) -> int:
        return self._chunks.take(size_class(size))

    def free(self, address: int, was_exported: bool) -> None:
        """Another library may still have work on a stream of its own."""
        if was_exported:
            self._release(("cuCtxSynchronize",))
        self._chunks.give_back(address)

    def upload(self, transfers: Transfers) -> None:
        for address, array in transfers:
            self._call("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, self._stream)
        self.synchronize()

    def download(self, transfers: Transfers) -> None:
        for address, array in transfers:
            self._call("cuMemcpyDtoHAsync", array.ctypes.data, address, array.nbytes, self._stream)
        self.synchronize()

    def copy(self, destination: int, source: int, size: int) -> None:
        self._call("cuMemcpyDtoDAsync", destination, source, size, self._stream)

    def load(self, ptx: str) -> _Module:
        option, log = self._driver.api.CUjit_option, bytearray(_LOG_BYTES)
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            module = _Module(self._call("cuModuleLoadDataEx", ptx.encode() + b"\0", 2, options, [log, len(log)]))
        except Error as error:
            details = log.rstrip(b"\0").decode(errors="replace")
            raise Error(
                f"{self.name} cannot load the program; check arch= and the driver's age: {error}\n{details}"
            ) from None
        unload = ("cuStreamSynchronize", self._stream), ("cuModuleUnload", module.handle)
        when_dropped(module, self._release, *unload)
        return module

    def prepare(self, module: _Module, listed: CommandList) -> Prepared:
        def launch(addresses: Addresses, stream: Any = self._stream) -> None:
            for command in listed.commands:
                self._start(module, command, addresses, stream)

        def capture(addresses: Addresses) -> Start:
            return self._capture(functools.partial(launch, addresses))

        start: Callable[[Addresses], None] = Replays(launch, capture) if len(listed.commands) > 1 else launch

        def run(addresses: Addresses) -> int:
            start(addresses)
            return read_decision(self, listed, addresses)

        return run

    def _capture(self, launch: Callable[[Any], None]) -> Start:
        """On a stream of its own, so that other threads' work stays out of the graph."""
        stream, relaxed = self._capture_stream, self._driver.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        try:
            with self._capturing:
                try:
                    self._call("cuStreamBeginCapture", stream, relaxed)
                    launch(stream)
                finally:
                    graph = self._call("cuStreamEndCapture", stream)
            try:
                instance = self._call("cuGraphInstantiate", graph, 0)
            finally:
                self._release(("cuGraphDestroy", graph))
        except Error:  # another library may spoil a capture, and a real fault shows in the launches too
            return functools.partial(launch, self._stream)
        start = functools.partial(self._call, "cuGraphLaunch", instance, self._stream)
        when_dropped(start, self._release, ("cuGraphExecDestroy", instance))
        return start

    def measure(self, module: _Module, listed: CommandList, addresses: Addresses) -> list[float]:
        events = []
        try:
            for _ in range(len(listed.commands) + 1):
                events.append(self._call("cuEventCreate", 0))
            self._call("cuEventRecord", events[0], self._stream)
            for command, event in zip(listed.commands, events[1:]):
                self._start(module, command, addresses, self._stream)
                self._call("cuEventRecord", event, self._stream)
            self.synchronize()
            return [self._call("cuEventElapsedTime", *pair) / 1e3 for pair in itertools.pairwise(events)]
        finally:
            self._release(*[("cuEventDestroy", event) for event in events])

    def _start(self, module: _Module, command: Command, addresses: Addresses, stream: Any) -> None:
        args = tuple([addresses[n] for n in command.buffers])
        match command.operation:
            case Launch(name, groups, threads):
                if name not in module.functions:
                    module.functions[name] = self._call("cuModuleGetFunction", module.handle, name.encode())
                params = args, (ctypes.c_void_p,) * len(args)
                self._call("cuLaunchKernel", module.functions[name], *groups, threads, 1, 1, 0, stream, params, 0)
            case Copy(byte_count):
                self._call("cuMemcpyDtoDAsync", *args, byte_count, stream)
            case gemm:
                with _OPENING, self.current():
                    self._cublas = self._cublas or Cublas(self.allocate)
                    self._cublas.gemm(int(stream), gemm.arguments(*args))

    def synchronize(self) -> None:
        self._call("cuStreamSynchronize", self._stream)

    def export(self, address: int, size: int) -> int:
        return address

    def pinned(self, size: int) -> np.ndarray:
        free_dropped()
        memory = HostBytes(self._pinned.take(size + -size % mmap.PAGESIZE), size)
        when_dropped(memory, self._pinned.give_back, memory.address)
        return np.asarray(memory)

    def feed_in(self, pinned: np.ndarray) -> int:
        """A spare chunk will not do, since kernels that are under way may still use it."""
        with self.current():
            address = self._chunks.making_room(lambda: self._from_pool(pinned.nbytes, self._feed_stream))
            self._call("cuMemcpyHtoDAsync", address, pinned.ctypes.data, pinned.nbytes, self._feed_stream)
            self._call("cuStreamSynchronize", self._feed_stream)
        return address

    def feed_out(self, pinned: np.ndarray, address: int) -> None:
        self.synchronize()
        self._call("cuMemcpyDtoHAsync", pinned.ctypes.data, address, pinned.nbytes, self._feed_stream)
        self._call("cuStreamSynchronize", self._feed_stream)
