"""Code that is still being generated when its program is loaded, so that the script can go on to its next op.

A call waits for it natively. Python's share, which is to put it in the cache, is left to the next compilation, or else
to a timer or to the end of the process.
"""

from __future__ import annotations

import atexit
import ctypes
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import POINTER, PYFUNCTYPE
from typing import Any

from fusewright.backends.cpu.generating import jobs, threads
from fusewright.backends.cpu.machine_code import Linkers
from fusewright.backends.cpu.plans import AwaitEntry, LateEntry
from fusewright.backends.llvm.compiler import COMPILING
from fusewright.runtime.binary import Promised

_MOST_OPEN = 8  # bounds their memory, and the work that is left when the script ends
_TIMER_SECONDS = 0.5

_LINKERS = Linkers()  # llvmlite's lock does not cover native calls, so these are apart from those that Python calls
_OPEN: deque[Promise] = deque()
_timer: threading.Thread | None = None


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
        self._actions: list[Callable[[Any], None]] = []
        self._code: bytes | None = None
        self.late_entry = LateEntry(threads.native(jobs.await_entry, AwaitEntry), ctypes.addressof(record))
        if not self._linking.has_thread:
            self._linking.wait()
        _OPEN.append(self)
        unload = threads.native(jobs.unload, PYFUNCTYPE(None, POINTER(jobs.Linking)))  # the GIL keeps a fork away
        weakref.finalize(self, unload, record).atexit = False
        _start_timer()

    def then(self, action: Callable[[Any], None]) -> None:
        with COMPILING:
            if self._code is None:
                self._actions.append(action)
                return
        action(self._code)

    def _close(self) -> None:
        self._code = self._collect()
        del self._collect
        while self._actions:
            self._actions.pop()(self._code)


def close_finished(most_left: int = _MOST_OPEN - 1) -> None:
    """It waits for as many others as it must."""
    with COMPILING:
        while _OPEN and (len(_OPEN) > most_left or _OPEN[0]._linking.is_done()):
            _OPEN[0]._linking.wait()
            _OPEN.popleft()._close()


def _start_timer() -> None:
    """A notebook may sit idle for hours, and then be killed."""
    global _timer
    if not (_timer and _timer.is_alive()):
        _timer = threading.Thread(target=_close_later, name="fusewright-cache", daemon=True)
        with suppress(RuntimeError):  # the process may have no more threads
            _timer.start()


def _close_later() -> None:
    global _timer
    time.sleep(_TIMER_SECONDS)
    _timer = None
    close_finished(0)


atexit.register(close_finished, 0)
