"""A device's memory statistics: how much its buffers hold, and have held."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, Structure, c_bool, c_int64
from typing import Any

from fusewright.backends.llvm.builder import (
    Value,
    at,
    atomic_add,
    atomic_load,
    cast,
    compare_and_swap,
    leave,
    loop,
    when,
)
from fusewright.jax.plugin.entries import in_python
from fusewright.jax.plugin.records import Device
from fusewright.runtime.memory import memory_limit


class _Figure(Structure):
    _fields_ = (("value", c_int64), ("is_set", c_bool))


def note_made(buffer: Value) -> None:
    usage, size = at(cast(buffer.device, POINTER(Device)).usage), cast(buffer.bytes, c_int64)
    atomic_add(usage.buffers_made, 1, "monotonic")
    _raise_to(usage.peak_bytes, atomic_add(usage.bytes, size, "monotonic") + size)
    _raise_to(usage.largest_bytes, size)


def note_freed(buffer: Value) -> None:
    atomic_add(at(cast(buffer.device, POINTER(Device)).usage).bytes, 0 - buffer.bytes, "monotonic")


def _raise_to(record: Value, reached: Value) -> None:
    with loop():
        with when((old := atomic_load(record, "monotonic")) >= reached):
            leave()
        compare_and_swap(record, old, reached)


@in_python("Device_MemoryStats", device=POINTER(Device), in_use=c_int64, figures=_Figure * 4)
def _statistics(args: Any) -> None:
    ctypes.memset(args.figures, 0, args.size - type(args).figures.offset)
    usage, limit = args.device.contents.usage, args.device.contents.gpu_bytes or memory_limit()
    args.in_use = usage.bytes
    figures = usage.peak_bytes, usage.buffers_made, usage.largest_bytes, limit
    args.figures[:] = [_Figure(figure, True) for figure in figures]
