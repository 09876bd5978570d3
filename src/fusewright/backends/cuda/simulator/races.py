"""Finds threads that meet at shared memory with no barrier between them."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusewright.backends.cuda.simulator.memory import WIDEST_ACCESS, Region, SimulationError
from fusewright.backends.cuda.simulator.operations import Value
from fusewright.errors import Place

_NOBODY, _SEVERAL = -1, -2
_MOST_LOGGED = 1 << 21


class Use(enum.IntEnum):
    WRITE = 0
    READ = 1
    UPDATE = 2  # atomically
    PROBE = 3  # a step of a loop that compares and swaps, which may meet reads and updates alike


class Access(NamedTuple):
    use: Use
    cell: Value  # counted in units of `width` over the copies of every block
    width: int
    thread: Value  # within its block
    place: Place


class RaceDetector:
    """The accesses to one variable since the last barrier. They are only logged, as most stretches never write."""

    def __init__(self, region: Region) -> None:
        self._region = region
        self._log: list[Access] = []
        self._logged = 0
        self._is_written = False
        self._grain = WIDEST_ACCESS
        self._users: NDArray[np.int16] | None = None  # for each Use and grain of memory: a thread, nobody or several

    def record(self, access: Access) -> None:
        self._log.append(access)
        self._is_written |= access.use is not Use.READ
        self._logged += access.thread.size + 64
        if self._logged > _MOST_LOGGED:
            self._check()

    def barrier(self, blocks: Value | None = None) -> None:
        """Those blocks, or all, have reached a barrier or their end."""
        if self._is_written or blocks is not None:
            self._check()
        if blocks is None:
            self._log, self._logged, self._is_written, self._users = [], 0, False, None
        elif self._users is not None:
            self._users.reshape(len(Use), len(self._region.rows), -1)[:, blocks] = _NOBODY

    def _check(self) -> None:
        log, self._log, self._logged = self._log, [], 0
        if not log:
            return
        grain = min(self._grain, *(access.width for access in log))
        if self._users is None:
            self._users = np.full((len(Use), self._region.rows.size // grain), _NOBODY, np.int16)
        elif grain < self._grain:
            self._users = self._users.repeat(self._grain // grain, axis=1)
        self._grain = grain
        for access in log:
            users, (cells, threads) = self._users[access.use], self._grains(access)
            before = users[cells]
            users[cells] = threads
            users[cells[(users[cells] != threads) | (before != _NOBODY) & (before != threads)]] = _SEVERAL
        writers, readers, updaters, probers = self._users
        raced = (writers == _SEVERAL) | _differ(writers, readers) | _differ(writers, updaters)
        raced |= _differ(updaters, readers) | _differ(writers, probers)
        if raced.any():
            raise self._error(log, int(raced.argmax()))

    def _grains(self, access: Access) -> tuple[NDArray[Any], NDArray[Any]]:
        cells, threads = access.cell, access.thread
        if cells.ndim == 0 or threads.ndim == 0:
            cells, threads = np.broadcast_arrays(np.atleast_1d(cells), threads)
        if (count := access.width // self._grain) > 1:
            return (cells[:, None] * count + np.arange(count)).ravel(), threads.repeat(count)
        return cells, threads

    def _error(self, log: list[Access], cell: int) -> SimulationError:
        uses: dict[str, Place] = {}
        for access in sorted(log, key=lambda access: access.use):
            cells, threads = self._grains(access)
            for thread in threads[cells == cell][:2] if len(uses) < 4 else ():
                uses[f"thread {thread} {access.use.name.lower()}s it at line {access.place.line}"] = access.place
        offset = cell * self._grain % self._region.stride
        cause = f"race on byte {offset} of shared {self._region.name}, with no barrier between: {', '.join(uses)}"
        return SimulationError(cause, next(iter(uses.values())))


def _differ(one: NDArray[np.int16], other: NDArray[np.int16]) -> Any:
    return (one != _NOBODY) & (other != _NOBODY) & ((one != other) | (one == _SEVERAL))
