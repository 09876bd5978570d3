"""The program's own native code, with a reading of the clock before and after each step."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fusewright.backends.cpu.compilation import Compilation
from fusewright.backends.cpu.entry import write_module
from fusewright.ir.program.steps import Step, Swap, nested, walk
from fusewright.runtime.binary import Binary

# A counter is nanoseconds and calls. Its start is subtracted and its end added, so it needs no other state.
_STOPWATCH = f"""
declare i32 @clock_gettime(i32, ptr)
define internal void @stopwatch(ptr %counter, i64 %sign, i64 %call) #0 {{
  %now = alloca [2 x i64]
  call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC}, ptr %now)
  %seconds = load i64, ptr %now
  %second_field = getelementptr i64, ptr %now, i64 1
  %fraction = load i64, ptr %second_field
  %whole = mul i64 %seconds, 1000000000
  %reading = add i64 %whole, %fraction
  %signed = mul i64 %reading, %sign
  %old = load i64, ptr %counter
  %new = add i64 %old, %signed
  store i64 %new, ptr %counter
  %calls = getelementptr i64, ptr %counter, i64 1
  %before = load i64, ptr %calls
  %after = add i64 %before, %call
  store i64 %after, ptr %calls
  ret void
}}
"""


def load_timed(
    compilation: Compilation, ftz: bool, load: Callable[[Binary], Callable[..., Any]]
) -> Callable[..., list[tuple[float, int]]]:
    """This code holds the address of its counters, and so must never reach the cache."""
    steps = list(walk(compilation.program.steps))
    counters = np.zeros((len(steps), 2), np.int64)
    brackets: dict[Step, tuple[str, str]] = {}
    for step, counter in zip(steps, counters):
        if not nested(step) and not isinstance(step, Swap):
            call = f"call void @stopwatch(ptr inttoptr (i64 {counter.ctypes.data} to ptr)"
            brackets[step] = f"{call}, i64 -1, i64 0)", f"{call}, i64 1, i64 1)"
    native = write_module(compilation.program, compilation.processor, ftz, brackets)
    timed = copy.copy(compilation)
    timed.native = replace(native, text=f"{native.text}\n{_STOPWATCH}")
    call_program = load(timed.binary())

    def run(*leaves: np.ndarray) -> list[tuple[float, int]]:
        counters.fill(0)
        call_program(*leaves)
        return [(nanoseconds / 1e9, calls) for nanoseconds, calls in counters.tolist()]

    return run
