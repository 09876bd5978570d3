"""A Vulkan device as a `Gpu`."""

from __future__ import annotations

import ctypes
import functools
import itertools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusewright.backends.gpu.arrays import DeviceArray
from fusewright.backends.gpu.command_lists import CommandList
from fusewright.backends.gpu.interface import Addresses, Prepared, Shelf, Transfers
from fusewright.backends.gpu.script import Command, Copy, Launch
from fusewright.backends.vulkan import api
from fusewright.backends.vulkan import structures as vk
from fusewright.backends.vulkan.commands import Pipelines, Recording, Recordings, create_layout
from fusewright.backends.vulkan.discovery import physical_device
from fusewright.backends.vulkan.memory import Pool
from fusewright.backends.vulkan.queue import Queue
from fusewright.backends.vulkan.shaders import Shader
from fusewright.backends.vulkan.staging import Staging
from fusewright.errors import Error

Tables = dict[tuple[int, ...], int]  # by the buffers of a command

_DLPACK_VULKAN = 7
_OPENING = threading.Lock()


def open_gpu(ordinal: int) -> VulkanGpu:
    with _OPENING:
        return _open(ordinal)


@functools.cache
def _open(ordinal: int) -> VulkanGpu:
    return VulkanGpu(ordinal)


class VulkanGpu:
    """Every command buffer waits for those before it, so memory can be used again as soon as it is freed."""

    def __init__(self, ordinal: int) -> None:
        self.name = f"vulkan:{ordinal}"
        self.dlpack_device = (_DLPACK_VULKAN, ordinal)
        self.queue = Queue(physical_device(ordinal))
        self.kind = self.queue.physical.name
        self.memory = Pool(self.queue, self.name, True, self._forget_recordings)
        self.memory_bytes = self.memory.heap_bytes
        self._host = Pool(self.queue, f"the host's memory for {self.name}", False, self._forget_recordings)
        self._layout = create_layout(self.queue)
        self._staging = staging = Staging(self.queue, self.memory, self._host)
        self._recordings: weakref.WeakSet[Recordings[Any]] = weakref.WeakSet()
        self._recordings.update([staging.inward, staging.outward, staging.within])

    def shelf(self, size: int) -> Shelf:
        return self.memory.shelf(size)

    def allocate(self, size: int) -> int:
        return self.memory.allocate(size)

    def upload(self, transfers: Transfers) -> None:
        self._staging.upload(transfers)

    def download(self, transfers: Transfers) -> None:
        self._staging.download(transfers)

    def copy(self, destination: int, source: int, size: int) -> None:
        self._staging.start(self._staging.within, (destination, source, size))

    def load(self, code: Sequence[Shader]) -> Pipelines:
        return Pipelines(self.queue, self._layout, code)

    def prepare(self, module: Pipelines, listed: CommandList) -> Prepared:
        waves, decision, submit = listed.waves(), listed.decision, self.queue.submit

        def record(recording: Recording, addresses: Addresses) -> None:
            tables = self._tables(recording, listed, addresses)
            for n, wave in enumerate(waves):
                if n:
                    recording.barrier()
                for command in wave:
                    self._record(recording, module, command, addresses, tables)
            if decision:
                recording.kept.append(answer := self.pinned(decision.byte_count))
                recording.barrier()
                source = self.memory.locate(addresses[decision.buffer])
                recording.copy(self._host.locate(answer.ctypes.data), source, decision.byte_count)
                recording.show_to_host()

        recordings = Recordings(self.queue, record)
        with self.queue.locked():
            self._recordings.add(recordings)

        def start(addresses: Addresses) -> int:
            recording = recordings[addresses]
            ticket = submit(recording.handle)
            if not decision:
                return 0
            self.queue.wait(ticket)
            return int.from_bytes(recording.kept[-1], "little", signed=True)

        return start

    def measure(self, module: Pipelines, listed: CommandList, addresses: Addresses) -> list[float]:
        queue, count = self.queue, len(listed.commands) + 1
        if not queue.physical.timestamp_bits:
            raise Error(f"{self.name} has no timestamps, so its kernels cannot be timed")
        pool = queue.create("QueryPool", vk.QueryPoolCreateInfo(queryType=api.QUERY_TYPE_TIMESTAMP, queryCount=count))

        def record(recording: Recording) -> None:
            tables = self._tables(recording, listed, addresses)
            recording.reset_timestamps(pool, count)
            recording.timestamp(pool, 0)
            for n, command in enumerate(listed.commands, 1):
                self._record(recording, module, command, addresses, tables)
                recording.barrier()
                recording.timestamp(pool, n)

        ticks, flags = (ctypes.c_uint64 * count)(), api.QUERY_RESULT_64_BIT | api.QUERY_RESULT_WAIT_BIT
        recording = Recording(queue, record)
        queue.release_after(recording, queue.api.DestroyQueryPool, queue.device, pool, None)
        queue.wait(queue.submit(recording.handle))
        queue.api.GetQueryPoolResults(queue.device, pool, 0, count, ctypes.sizeof(ticks), ticks, 8, flags)
        period = 1 << queue.physical.timestamp_bits
        return [(end - start) % period * queue.physical.tick_seconds for start, end in itertools.pairwise(ticks)]

    def _tables(self, recording: Recording, listed: CommandList, addresses: Addresses) -> Tables:
        """For each launch with more addresses than push constants hold, where they are on the device."""
        wide = dict.fromkeys(
            buffers
            for operation, buffers, _, _ in listed.commands
            if isinstance(operation, Launch) and operation.by_table
        )
        if not wide:
            return {}
        table = DeviceArray.holding(self, np.array([addresses[n] for args in wide for n in args], np.uint64))
        recording.kept.append(table)
        return dict(zip(wide, itertools.accumulate((8 * len(args) for args in wide), initial=table.address)))

    def _record(
        self, recording: Recording, module: Pipelines, command: Command, addresses: Addresses, tables: Tables
    ) -> None:
        args = [addresses[n] for n in command.buffers]
        match command.operation:
            case Copy(byte_count):
                recording.copy(self.memory.locate(args[0]), self.memory.locate(args[1]), byte_count)
            case Launch(name, groups, _, by_table):
                pushed = [tables[command.buffers]] if by_table else args
                recording.dispatch(module.handles[name], self._layout, pushed, groups)

    def _forget_recordings(self) -> None:
        for recordings in list(self._recordings):
            recordings.clear()

    def synchronize(self) -> None:
        self.queue.synchronize()

    def is_idle(self) -> bool:
        return self.queue.is_idle()

    def wait_for_others(self) -> None:
        self.queue.synchronize()

    def export(self, address: int, size: int) -> int:
        raise BufferError(f"the memory of an array on {self.name} cannot be shared; numpy.asarray copies it")

    def pinned(self, size: int) -> np.ndarray:
        return np.asarray(self._staging.pinned(size))

    def feed_in(self, pinned: np.ndarray) -> int:
        address = self.allocate(pinned.nbytes)
        self._staging.start(self._staging.inward, (address, pinned.ctypes.data, pinned.nbytes))
        return address

    def free_fed(self, address: int) -> None:
        self.memory.free(address)

    def feed_out(self, pinned: np.ndarray, address: int) -> None:
        self.queue.wait(self._staging.start(self._staging.outward, (pinned.ctypes.data, address, pinned.nbytes)))
