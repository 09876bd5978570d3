"""Decides whether a compilation may return before LLVM is done, and leave the first call to the queue."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fusewright.api.executable import Executable
from fusewright.backends.cpu.extensions import Extension
from fusewright.backends.cpu.generating import promises, threads
from fusewright.deferring import import_late
from fusewright.runtime import observers
from fusewright.runtime.binary import MAY_PROMISE
from fusewright.runtime.cache import Cache
from fusewright.runtime.cores import usable_cores

# The native code for this takes as long to make as a few programs do, which a script with no more would not repay.
_PROGRAMS_BEFORE = 2
_compiled = 0


def note_compiled(executable: Executable) -> None:
    global _compiled
    _compiled += not executable.was_cached


@contextmanager
def where_it_pays(is_queued: bool) -> Iterator[None]:
    earlier = MAY_PROMISE.set(is_queued and _compiled >= _PROGRAMS_BEFORE and _is_possible())
    try:
        yield
    finally:
        MAY_PROMISE.reset(earlier)


def _is_possible() -> bool:
    """Once the main thread has ended, nothing might wait for LLVM before the process is taken apart."""
    if observers.IS_OBSERVED or not threading.main_thread().is_alive() or not _has_other_cores():
        return False
    promises.close_finished()
    return all(code.is_ready() for code in _support_code())


@functools.cache
def _has_other_cores() -> bool:
    return usable_cores() > 1


@functools.cache
def _support_code() -> list[Extension]:
    return [threads.prepare(Cache()), import_late(f"{__package__}.queued_calls").prepare(Cache())]
