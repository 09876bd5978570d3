"""The program's own native code, with a reading of the clock before and after each step."""

from __future__ import annotations

import copy
import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, Structure, c_int64
from typing import Any

import numpy as np

from fusewright.backends.cpu import libc
from fusewright.backends.cpu.compilation import Compilation
from fusewright.backends.cpu.entry import write_module
from fusewright.backends.llvm.builder import cast
from fusewright.ir.program.steps import Step, Swap, nested, walk
from fusewright.runtime.binary import Binary


class _Counter(Structure):
    _fields_ = (("nanoseconds", c_int64), ("runs", c_int64))


def load_timed(
    compilation: Compilation, ftz: bool, load: Callable[[Binary], Callable[..., Any]]
) -> Callable[..., list[tuple[float, int]]]:
    """This code holds the address of its counters, and so must never reach the cache."""
    counters = {step: _Counter() for step in walk(compilation.program.steps)}

    @contextmanager
    def timed_step(step: Step) -> Iterator[None]:
        if nested(step) or isinstance(step, Swap):
            yield
            return
        counter, start = cast(ctypes.addressof(counters[step]), POINTER(_Counter)), libc.nanoseconds()
        yield
        counter.nanoseconds += libc.nanoseconds() - start
        counter.runs += 1

    timed = copy.copy(compilation)
    timed.native = write_module(compilation.program, compilation.processor, ftz, timed_step)
    call_program = load(timed.binary())

    def run(*leaves: np.ndarray) -> list[tuple[float, int]]:
        for counter in counters.values():
            counter.nanoseconds = counter.runs = 0
        call_program(*leaves)
        return [(counter.nanoseconds / 1e9, counter.runs) for counter in counters.values()]

    return run
