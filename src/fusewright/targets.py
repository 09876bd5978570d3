"""The table of targets. Each is imported when first used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fusewright.errors import Error, suggestion
from fusewright.executable import Executable, Interpreted, Native, Offloaded
from fusewright.given import Given
from fusewright.options import Options
from fusewright.runtime.feeds import Feeds


class Backend(NamedTuple):
    executable: Callable[[Given, Options, Feeds], Executable]
    feeds: Callable[[Options], Feeds] = lambda _: Feeds()  # makes a client's queues, and must not open the device
    put: Callable[[Options, np.ndarray], Any] = lambda _, array: array.copy()


def _for_cpu(given: Given, options: Options, feeds: Feeds) -> Executable:
    from fusewright.backends.cpu.device import Cpu

    return Native(given, options, feeds, Cpu(options))


def _for_cuda(given: Given, options: Options, feeds: Feeds) -> Executable:
    from fusewright.backends.cuda.device import Cuda

    return Offloaded(given, options, feeds, Cuda(options))


def _cuda_feeds(options: Options) -> Feeds:
    from fusewright.backends.cuda.device import open_device
    from fusewright.backends.cuda.feeds import GpuFeeds

    return GpuFeeds(lambda: open_device(options))


def _put_on_cuda(options: Options, array: np.ndarray) -> Any:
    from fusewright.backends.cuda.device import put

    return put(options, array)


_BACKENDS = {
    "cpu": Backend(_for_cpu),
    "interpreter": Backend(Interpreted),
    "cuda": Backend(_for_cuda, _cuda_feeds, _put_on_cuda),
    "cuda-sim": Backend(_for_cuda, _cuda_feeds, _put_on_cuda),
}


def find_backend(target: str) -> Backend:
    if not isinstance(target, str) or target not in _BACKENDS:
        hint = suggestion(str(target), _BACKENDS) or f"; the targets are {', '.join(_BACKENDS)}"
        raise Error(f"unknown target {target!r}{hint}")
    return _BACKENDS[target]
