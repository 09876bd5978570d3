"""Copies between the host's arrays and the device, through memory that both can reach."""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from fusewright.backends.gpu.interface import HostBytes, Transfers
from fusewright.backends.vulkan.commands import Recording, Recordings
from fusewright.backends.vulkan.memory import Pool
from fusewright.backends.vulkan.queue import Queue

_LOAD_BYTES = 4 << 20  # the host fills or empties one load while the device copies the next
_LOADS_UNDER_WAY = 8
_ALIGNMENT = 16

Region = tuple[int, int, int]  # a target, a source and a size


class _Piece(NamedTuple):
    """Of an array."""

    on_device: int
    on_host: int
    offset: int  # in its load
    size: int


class Staging:
    def __init__(self, queue: Queue, device: Pool, host: Pool) -> None:
        self._queue, self._host = queue, host
        self._uploads = deque([0] * _LOADS_UNDER_WAY, _LOADS_UNDER_WAY)  # tickets

        def copies(targets: Pool, sources: Pool) -> Recordings[tuple[Region, ...]]:
            def record(recording: Recording, regions: tuple[Region, ...]) -> None:
                for target, source, size in regions:
                    recording.copy(targets.locate(target), sources.locate(source), size)
                if targets is host:
                    recording.show_to_host()

            return Recordings(queue, record)

        self.inward, self.outward, self.within = copies(device, host), copies(host, device), copies(device, device)

    def pinned(self, size: int) -> HostBytes:
        """It goes back to its pool once its owner and the device have both done with it."""
        self._queue.collect()
        memory = HostBytes(self._host.allocate(size), size)
        self._queue.release_after(memory, self._host.free, memory.address)
        return memory

    def start(self, way: Recordings[tuple[Region, ...]], *regions: Region) -> int:
        recording = way[regions]
        return self._queue.submit(recording.handle)

    def upload(self, transfers: Transfers) -> None:
        for load, size in _loads(transfers):
            self._queue.wait(self._uploads[0])
            staged = self.pinned(size)
            for piece in load:
                ctypes.memmove(staged.address + piece.offset, piece.on_host, piece.size)
            regions = [(piece.on_device, staged.address + piece.offset, piece.size) for piece in load]
            self._uploads.append(self.start(self.inward, *regions))

    def download(self, transfers: Transfers) -> None:
        under_way: deque[tuple[int, HostBytes, list[_Piece]]] = deque()
        for load, size in _loads(transfers):
            staged = self.pinned(size)
            regions = [(staged.address + piece.offset, piece.on_device, piece.size) for piece in load]
            under_way.append((self.start(self.outward, *regions), staged, load))
            if len(under_way) > 1:
                self._unload(*under_way.popleft())
        if under_way:
            self._unload(*under_way.pop())
        else:
            self._queue.synchronize()

    def _unload(self, ticket: int, staged: HostBytes, load: list[_Piece]) -> None:
        self._queue.wait(ticket)
        for piece in load:
            ctypes.memmove(piece.on_host, staged.address + piece.offset, piece.size)


def _loads(transfers: Transfers) -> Iterator[tuple[list[_Piece], int]]:
    """Small arrays share a load, and large ones are cut up."""
    load, filled = [], 0
    for address, array in transfers:
        pointer, done = array.ctypes.data, 0
        while size := min(array.nbytes - done, _LOAD_BYTES - filled):
            load.append(_Piece(address + done, pointer + done, filled, size))
            done += size
            filled += size + -size % _ALIGNMENT
            if filled == _LOAD_BYTES:
                yield load, filled
                load, filled = [], 0
    if load:
        yield load, filled
