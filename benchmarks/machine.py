"""What this machine can do at best, on all the cores that we may use."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fusewright.backends.cpu.machine_code import Library, generate
from fusewright.backends.cpu.processors import find_processor, usable_cores
from fusewright.options import Options

_COPIED_BYTES = 1 << 28
_CHAINS = 12
_TRIPS = 20_000_000


def _best_seconds(work: Callable[[int], object]) -> float:
    times = []
    with ThreadPoolExecutor(usable_cores()) as pool:
        for _ in range(7):
            start = time.perf_counter()
            list(pool.map(work, range(usable_cores())))
            times.append(time.perf_counter() - start)
    return min(times)


def bytes_per_second() -> float:
    """Read and written by a copy that no cache holds."""
    source, target = (np.array_split(np.ones(_COPIED_BYTES, np.uint8), usable_cores()) for _ in range(2))
    return 2 * _COPIED_BYTES / _best_seconds(lambda core: np.copyto(target[core], source[core]))


def flops_per_second() -> float:
    """Of f32, in a loop of independent multiply-adds on registers."""
    processor = find_processor(Options())
    lanes = processor.target.vector_bytes // 4
    vector = f"<{lanes} x float>"
    lines = ["define void @spin(ptr %data) {", "entry:", f"%k = load {vector}, ptr %data, align 4"]
    lines += [f"%first{n} = load volatile {vector}, ptr %data, align 4" for n in range(_CHAINS)]
    lines += ["br label %loop", "loop:", "%trip = phi i32 [0, %entry], [%next, %loop]"]
    lines += [f"%old{n} = phi {vector} [%first{n}, %entry], [%new{n}, %loop]" for n in range(_CHAINS)]
    lines += [
        f"%new{n} = call {vector} @llvm.fmuladd.v{lanes}f32({vector} %k, {vector} %k, {vector} %old{n})"
        for n in range(_CHAINS)
    ]
    lines += [
        "%next = add i32 %trip, 1",
        f"%more = icmp ult i32 %next, {_TRIPS}",
        "br i1 %more, label %loop, label %done",
    ]
    lines += [
        "done:",
        *(f"store volatile {vector} %new{n}, ptr %data, align 4" for n in range(_CHAINS)),
        "ret void",
        "}",
    ]
    library = Library(generate(["\n".join(lines)], processor), ["spin"])
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("spin"))
    zeros = np.zeros(lanes, np.float32)
    return usable_cores() * _TRIPS * _CHAINS * lanes * 2 / _best_seconds(lambda _: spin(zeros.ctypes.data))
