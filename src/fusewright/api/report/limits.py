"""What a device can do at best. Each is measured once in a process."""

from __future__ import annotations

import functools

import numpy as np

from fusewright.api.report.records import Limits
from fusewright.api.report.timing import time_steps
from fusewright.backends.device import Backend
from fusewright.frontend.parsing import parse
from fusewright.options import Options
from fusewright.runtime.feeds import Feeds

_COPIED_ELEMENTS = 1 << 25
_COMPUTED_ELEMENTS = 1 << 23
_CHAINS = 4
_LINKS = 64
_RUNS = 4

_measured: dict[object, Limits] = {}


def limits_of(backend: Backend, options: Options) -> Limits | None:
    """None for the simulator, whose speed says nothing of a GPU's."""
    if options.target == "cuda-sim":
        return None
    key = options.target, options.threads, options.device
    if key not in _measured:
        _measured[key] = _of_cpu(options.threads) if options.target == "cpu" else _of_gpu(backend)
    return _measured[key]


def _of_cpu(threads: int | None) -> Limits:
    from fusewright.backends.cpu import limits
    from fusewright.runtime.cores import usable_cores

    cores = min(threads or usable_cores(), usable_cores())
    return Limits(limits.bytes_per_second(cores), limits.flops_per_second(cores))


def _of_gpu(backend: Backend) -> Limits:
    """By two kernels: one that only moves memory, and one of several chains of multiply-adds."""
    chains = [f"c{chain}.0 = add(x, {f'c{chain - 1}.0' if chain else 'x'})" for chain in range(_CHAINS)]
    for chain in range(_CHAINS):
        chains += [f"c{chain}.{n + 1} = add(multiply(c{chain}.{n}, x), x)" for n in range(_LINKS)]
    total = functools.reduce("add({}, {})".format, (f"c{chain}.{_LINKS}" for chain in range(_CHAINS)))
    copying = _best_seconds(backend, _COPIED_ELEMENTS, "r = negate(x)")
    computing = _best_seconds(backend, _COMPUTED_ELEMENTS, "\n".join([*chains, f"r = {total}"]))
    flops = 2 * _CHAINS * (_LINKS + 1) - 1
    return Limits(8 * _COPIED_ELEMENTS / copying, flops * _COMPUTED_ELEMENTS / computing)


def _best_seconds(backend: Backend, size: int, body: str) -> float:
    module = parse(f"ENTRY probe {{\nx = f32[{size}] parameter(0)\n{body}\n}}")
    binary, x = backend.compile(module).binary(), np.zeros(size, np.float32)
    run = backend.load(binary, Feeds(), None)
    return min(float(time_steps(binary.names, lambda: run(x))[:, 0].sum()) for _ in range(_RUNS))
