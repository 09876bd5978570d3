"""Code that is still being generated when its program is loaded, so that the script can go on to its next op.

A call waits for it natively. Python's share, which is to put it in the cache, is left to the next compilation, or else
to a timer or to the end of the process.
"""

from __future__ import annotations

import atexit
import ctypes
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from ctypes import POINTER, PYFUNCTYPE
from typing import Any, TypeVar

from fusewright.backends.cpu.generating import jobs, threads
from fusewright.backends.cpu.machine_code import Linkers
from fusewright.backends.cpu.plans import AwaitEntry, LateEntry
from fusewright.runtime.binary import Promised

_MOST_OPEN = 8  # bounds their memory, and the work that is left when the script ends
_TIMER_SECONDS = 0.5

_LINKERS = Linkers()  # llvmlite's lock does not cover native calls, so these are apart from those that Python calls
_OPEN: deque[Promise] = deque()
_Unload = PYFUNCTYPE(None, POINTER(jobs.Linking))  # the GIL keeps a fork away
Item = TypeVar("Item")


class Promise(Promised):
    """It stays loaded for as long as this object does, and may import nothing but the process's own symbols."""

    def __init__(self, files: Sequence[bytes | threads.Generation], entry: str, collect: Callable[[], bytes]) -> None:
        """`collect` takes the files, once they have been linked."""
        inputs, makers = (jobs.Input * (len(files) + 1))(), (POINTER(jobs.Generation) * (len(files) + 1))()
        inputs[0].kind = jobs.LIBRARY
        for n, file in enumerate(files, 1):
            if isinstance(file, bytes):
                inputs[n] = jobs.Input(jobs.OBJECT_FILE, file, len(file))
            else:
                inputs[n].kind, makers[n] = jobs.OBJECT_FILE, ctypes.pointer(file.record)
        record = jobs.Linking(count=len(inputs), inputs=inputs, makers=makers, export=jobs.Export(entry.encode()))
        record.kept_linker, place = _LINKERS.place()
        record.linker, record.place = threads.address_of(record.kept_linker), place.encode()
        self._linking, self._collect = threads.Submitted(record, jobs.link), collect
        self._actions: deque[Callable[[Any], None]] = deque()
        self._code: bytes | None = None
        self.late_entry = LateEntry(threads.native(jobs.await_entry, AwaitEntry), ctypes.addressof(record))
        if not self._linking.has_thread:
            self._linking.wait()
        _OPEN.append(self)
        weakref.finalize(self, threads.native(jobs.unload, _Unload), record).atexit = False
        _start_timer()

    def then(self, action: Callable[[Any], None]) -> None:
        self._actions.append(action)
        self._act()

    def _close(self) -> None:
        self._linking.wait()
        self._code = self._collect()
        del self._collect
        self._act()

    def _act(self) -> None:
        for action in _taken(self._actions, lambda: self._code is not None):
            action(self._code)


def close_finished(most_left: int = _MOST_OPEN - 1) -> None:
    """It waits for as many others as it must."""
    for promise in _taken(_OPEN, lambda: len(_OPEN) > most_left or _OPEN[0]._linking.is_done()):
        promise._close()


def _taken(items: deque[Item], goes_on: Callable[[], bool]) -> Iterator[Item]:
    """Threads may race for them, and so may a signal handler that compiles, for which a lock could deadlock."""
    with suppress(IndexError):
        while goes_on():
            yield items.popleft()


class _Timer(threading.Thread):
    """A notebook may sit idle for hours, and then be killed."""

    def __init__(self) -> None:
        super().__init__(name="fusewright-cache", daemon=True)
        self.is_cancelled = threading.Event()

    def run(self) -> None:
        while _OPEN and not self.is_cancelled.wait(_TIMER_SECONDS):
            close_finished(0)


_timer = _Timer()


def _start_timer() -> None:
    global _timer
    if not _timer.is_alive():
        _timer = timer = _Timer()
        with suppress(RuntimeError):  # the process may have no more threads
            timer.start()


@atexit.register
def close_all() -> None:
    if _timer.is_alive():
        _timer.is_cancelled.set()
        _timer.join()
    close_finished(0)
