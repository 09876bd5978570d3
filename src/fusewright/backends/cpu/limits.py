"""What this machine's processor can do at best, on so many threads."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fusewright.backends.cpu.machine_code import Library, generate
from fusewright.backends.cpu.processors import find_processor
from fusewright.options import Options
from fusewright.runtime.memory import memory_limit

_COPIED_BYTES = 1 << 28
_CHAINS = 12
_TRIPS = 10_000_000
_TRIES = 7


def bytes_per_second(threads: int) -> float:
    """Read and written by a copy that no cache holds."""
    size = min(_COPIED_BYTES, memory_limit() // 16)
    source, target = (np.array_split(np.ones(size, np.uint8), threads) for _ in range(2))
    return 2 * size / _best_seconds(lambda thread: np.copyto(target[thread], source[thread]), threads)


def flops_per_second(threads: int) -> float:
    """Of f32, in a loop of independent multiply-adds on registers."""
    processor = find_processor(Options())
    lanes = processor.target.vector_bytes // 4
    library = Library(generate(_spin(lanes), processor), ["spin"])
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("spin"))
    zeros = np.zeros(lanes, np.float32)
    return threads * _TRIPS * _CHAINS * lanes * 2 / _best_seconds(lambda _: spin(zeros.ctypes.data), threads)


def _spin(lanes: int) -> str:
    vector, chains = f"<{lanes} x float>", range(_CHAINS)
    multiply_add = f"call {vector} @llvm.fmuladd.v{lanes}f32({vector} %k, {vector} %k, {vector}"
    lines = ["define void @spin(ptr %data) {", "entry:", f"%k = load {vector}, ptr %data, align 4"]
    lines += [f"%first{n} = load volatile {vector}, ptr %data, align 4" for n in chains]
    lines += ["br label %loop", "loop:", "%trip = phi i32 [0, %entry], [%next, %loop]"]
    lines += [f"%old{n} = phi {vector} [%first{n}, %entry], [%new{n}, %loop]" for n in chains]
    lines += [f"%new{n} = {multiply_add} %old{n})" for n in chains]
    lines += ["%next = add i32 %trip, 1", f"%more = icmp ult i32 %next, {_TRIPS}"]
    lines += ["br i1 %more, label %loop, label %done", "done:"]
    lines += [f"store volatile {vector} %new{n}, ptr %data, align 4" for n in chains]
    return "\n".join([*lines, "ret void", "}"])


def _best_seconds(work: Callable[[int], object], threads: int) -> float:
    """The threads start together, and each counts only its own time, so that other processes lower no limit."""
    together = threading.Barrier(threads)

    def seconds(thread: int) -> float:
        together.wait()
        start = time.thread_time()
        work(thread)
        return time.thread_time() - start

    with ThreadPoolExecutor(threads) as pool:
        return min(max(pool.map(seconds, range(threads))) for _ in range(_TRIES))
