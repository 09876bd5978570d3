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
from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.backends.cuda.chunks import Chunks
from fusewright.backends.cuda.cublas import INSTALL, Cublas
from fusewright.backends.cuda.graphs import Replays, Start
from fusewright.backends.gpu import dlpack
from fusewright.backends.gpu.actions import picker
from fusewright.backends.gpu.command_lists import CommandList
from fusewright.backends.gpu.interface import (
    Addresses,
    HostBytes,
    Prepared,
    Shelf,
    Transfers,
    bytes_of,
    free_dropped,
    read_decision,
    when_dropped,
)
from fusewright.backends.gpu.script import Command, Copy, Launch
from fusewright.backends.gpu.size_classes import size_class
from fusewright.errors import Error, OutOfMemory
from fusewright.runtime.arguments import address_of

_LOG_BYTES, _NAME_BYTES = 4096, 256
_STAGING_BYTES, _STAGING_ALIGNMENT = 32 << 20, 256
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
            raise self.failure(name, status)
        return values[0] if values else None

    def failure(self, name: str, status: Any) -> Error:
        known, meaning = self.api.cuGetErrorString(status)
        kind = OutOfMemory if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else Error
        return kind(f"{name} failed with {status.name}{'' if known else f': {meaning.decode()}'}")

    def name(self, device: Any) -> str:
        return str(self.call("cuDeviceGetName", _NAME_BYTES, device).partition(b"\0")[0].decode(errors="replace"))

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


class DriverGpu:
    def __init__(self, driver: Driver, ordinal: int) -> None:
        self.name = f"cuda:{ordinal}"
        self.dlpack_device = (dlpack.CUDA, ordinal)
        self._driver = driver
        self._process = os.getpid()
        self._cublas: Cublas | None = None
        api, device = driver.api, driver.device(ordinal)
        if not driver.attribute("MEMORY_POOLS_SUPPORTED", device):
            raise Error(f"{self.name} has no stream-ordered memory pools, which the cuda target needs")
        self.kind, self.memory_bytes = driver.name(device), driver.call("cuDeviceTotalMem", device)
        self._context = driver.call("cuDevicePrimaryCtxRetain", device)
        self._push, self._pop = api.cuCtxPushCurrent, api.cuCtxPopCurrent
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
        self._staging: np.ndarray | None = None
        self._staged_bytes, self._uploading = 0, threading.Lock()

    def _in_context(self, function: Callable[..., Any], *args: Any) -> Any:
        """Another library's context is current again afterwards."""
        if os.getpid() != self._process:
            raise Error("CUDA cannot be used after a fork; start worker processes with the spawn method")
        if status := self._push(self._context)[0]:
            raise self._driver.failure("cuCtxPushCurrent", status)
        try:
            return function(*args)
        finally:
            self._pop()

    def _call(self, name: str, *args: Any) -> Any:
        return self._in_context(self._driver.call, name, *args)

    def _release(self, *calls: tuple[Any, ...]) -> None:
        """For clean-ups, which have nobody to tell. An error that breaks the context is raised by the next call.

        Some wait for the whole context, which the driver refuses to do while another thread captures.
        """
        with contextlib.suppress(Error), self._capturing:
            for call in calls:
                self._call(*call)

    def _from_pool(self, size: int, stream: Any) -> int:
        return int(self._call("cuMemAllocFromPoolAsync", size, self._pool, stream))

    def shelf(self, size: int) -> Shelf:
        return self._chunks.shelf(size_class(size))

    def allocate(self, size: int) -> int:
        try:
            return self._chunks.take(size_class(size))
        except OutOfMemory as error:
            raise OutOfMemory(f"{self.name} is out of memory for {size:,} bytes: {error}") from None

    def upload(self, transfers: Transfers) -> None:
        """Through a ring of pinned memory, so that the host waits for the device only once in each round."""
        with self._uploading:
            if self._staging is None:
                self._staging = self.pinned(_STAGING_BYTES)
            for address, array in transfers:
                for start in range(0, array.nbytes, _STAGING_BYTES):
                    self._stage(self._staging, address + start, bytes_of(array)[start : start + _STAGING_BYTES])

    def _stage(self, ring: np.ndarray, address: int, piece: np.ndarray) -> None:
        if self._staged_bytes + piece.size > ring.size:
            self.synchronize()
            self._staged_bytes = 0
        staged = ring[self._staged_bytes :][: piece.size]
        self._staged_bytes += piece.size + -piece.size % _STAGING_ALIGNMENT
        staged[:] = piece
        self._call("cuMemcpyHtoDAsync", address, address_of(staged), piece.size, self._stream)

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
        starts = [self._starter(module, command) for command in listed.commands]

        def launch(addresses: Addresses, stream: Any = self._stream) -> None:
            for start in starts:
                start(addresses, stream)

        def capture(addresses: Addresses) -> Start:
            return self._capture(functools.partial(launch, addresses))

        start_all = Replays(launch, capture).start if len(starts) > 1 else launch

        def run(addresses: Addresses) -> int:
            self._in_context(start_all, addresses)
            return read_decision(self, listed, addresses) if listed.decision else 0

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
        start = functools.partial(self._driver.call, "cuGraphLaunch", instance, self._stream)
        when_dropped(start, self._release, ("cuGraphExecDestroy", instance))
        return start

    def measure(self, module: _Module, listed: CommandList, addresses: Addresses) -> list[float]:
        events, starts = [], [self._starter(module, command) for command in listed.commands]
        try:
            for _ in range(len(listed.commands) + 1):
                events.append(self._call("cuEventCreate", 0))
            self._call("cuEventRecord", events[0], self._stream)
            for start, event in zip(starts, events[1:]):
                self._in_context(start, addresses, self._stream)
                self._call("cuEventRecord", event, self._stream)
            self.synchronize()
            return [self._call("cuEventElapsedTime", *pair) / 1e3 for pair in itertools.pairwise(events)]
        finally:
            self._release(*[("cuEventDestroy", event) for event in events])

    def _starter(self, module: _Module, command: Command) -> Callable[[Addresses, Any], None]:
        """It takes a command list's addresses and a stream, and needs the context to be current."""
        own, driver, operation = picker(command.buffers), self._driver, command.operation
        if isinstance(operation, Copy):
            return lambda at, stream: driver.call("cuMemcpyDtoDAsync", *own(at), operation.byte_count, stream)
        if not isinstance(operation, Launch):
            return lambda at, stream: self._gemm(stream, operation.arguments(*own(at)))
        function = self._call("cuModuleGetFunction", module.handle, operation.kernel.encode())
        launch, types = driver.api.cuLaunchKernel, (ctypes.c_void_p,) * len(command.buffers)
        (x, y, z), threads = operation.groups, operation.threads

        def start(at: Addresses, stream: Any) -> None:
            if status := launch(function, x, y, z, threads, 1, 1, 0, stream, (own(at), types), 0)[0]:
                raise driver.failure("cuLaunchKernel", status)

        return start

    def _gemm(self, stream: Any, arguments: tuple[Any, ...]) -> None:
        with _OPENING:
            self._cublas = self._cublas or Cublas(self.allocate)
            self._cublas.gemm(int(stream), arguments)

    def synchronize(self) -> None:
        self._call("cuStreamSynchronize", self._stream)

    def is_idle(self) -> bool:
        """A failure ends the work too, and whoever then waits hears of it."""
        status = self._in_context(self._driver.api.cuStreamQuery, self._stream)[0]
        return bool(status != self._driver.api.CUresult.CUDA_ERROR_NOT_READY)

    def wait_for_others(self) -> None:
        self._release(("cuCtxSynchronize",))

    def export(self, address: int, size: int) -> int:
        return address

    def pinned(self, size: int) -> np.ndarray:
        free_dropped()
        pages = size + -size % mmap.PAGESIZE
        memory = HostBytes(self._pinned.take(pages), size)
        when_dropped(memory, self._pinned.shelf(pages).give_back, memory.address)
        return np.asarray(memory)

    def feed_in(self, pinned: np.ndarray) -> int:
        """A spare chunk will not do, since kernels that are under way may still use it."""
        address = self._chunks.making_room(lambda: self._from_pool(pinned.nbytes, self._feed_stream))
        self._call("cuMemcpyHtoDAsync", address, pinned.ctypes.data, pinned.nbytes, self._feed_stream)
        self._call("cuStreamSynchronize", self._feed_stream)
        return address

    def free_fed(self, address: int) -> None:
        self._release(("cuMemFreeAsync", address, self._stream))

    def feed_out(self, pinned: np.ndarray, address: int) -> None:
        self.synchronize()
        self._call("cuMemcpyDtoHAsync", pinned.ctypes.data, address, pinned.nbytes, self._feed_stream)
        self._call("cuStreamSynchronize", self._feed_stream)
