"""The log that an observed run keeps: when each step began. The next mark tells when it ended."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, Structure, c_int64

import numpy as np

from fusewright.backends.cpu import libc
from fusewright.backends.llvm.builder import Value, atomic_load, bound, cast, variable, when
from fusewright.runtime import observers

EARLIER_PART, LAST_PART = -1, -2  # in the place of a host call's number

_CAPACITY = 1 << 13


class _Mark(Structure):
    _fields_ = (("number", c_int64), ("nanoseconds", c_int64))


class Log(Structure):
    _fields_ = (("count", c_int64), ("marks", _Mark * _CAPACITY))


_is_observed = bound("is_observed", observers.IS_OBSERVED)


def new_log() -> Value:
    """Null if nobody is looking, or there is no memory."""
    log = variable(POINTER(Log), None)
    with when(atomic_load(_is_observed(), "monotonic")):
        log.value = cast(libc.malloc(ctypes.sizeof(Log)), POINTER(Log))
        with when(log.value):
            log.value.count = 0
    return log.value


def is_full(log: Value) -> Value:
    """There is always room for the mark that ends the last step."""
    return log.count >= _CAPACITY - 1


def note(log: Value, number: Value | int) -> None:
    mark = log.marks[log.count]
    mark.number, mark.nanoseconds = number, libc.nanoseconds()
    log.count += 1


def publish(names: observers.StepNames, part: int, address: int) -> None:
    log = Log.from_address(address)
    numbers, times = np.frombuffer(log.marks, np.int64, 2 * log.count).reshape(-1, 2).T.copy()
    observers.publish(observers.Spans(names, numbers[:-1], times[:-1], times[1:], part == LAST_PART))
