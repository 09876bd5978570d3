"""The table of targets. Each is imported when first used."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fusewright.api.executable import Executable, Interpreted, Native, Offloaded
from fusewright.errors import Error, suggestion
from fusewright.frontend.given import Given
from fusewright.options import Options
from fusewright.runtime.feeds import Feeds


class Backend(NamedTuple):
    executable: Callable[[Given, Options, Feeds], Executable]
    devices: Callable[[str], list[str]]  # describes each of a target's, in the order of `device=`, or raises why not
    feeds: Callable[[Options], Feeds] = lambda _: Feeds()  # makes a client's queues, and must not open the device
    put: Callable[[Options, np.ndarray], Any] = lambda _, array: array.copy()


def _for_cpu(given: Given, options: Options, feeds: Feeds) -> Executable:
    from fusewright.backends.cpu.device import Cpu

    return Native(given, options, feeds, Cpu(options))


def _processors(target: str) -> list[str]:
    from fusewright.backends.cpu.processors import find_processor

    found = find_processor(Options(target))
    threads, bits = found.target.threads, 8 * found.target.vector_bytes
    return [f"{found.name}: {found.isa}, {threads} core{'s' * (threads != 1)}, {bits}-bit vectors"]


def _gpu(package: str, device_class: str) -> Backend:
    """For a back end whose `device` module has that class, `list_devices`, and `open_device` to give a `Gpu`."""

    def module() -> Any:
        return importlib.import_module(f"fusewright.backends.{package}.device")

    def executable(given: Given, options: Options, feeds: Feeds) -> Executable:
        return Offloaded(given, options, feeds, getattr(module(), device_class)(options))

    def feeds(options: Options) -> Feeds:
        from fusewright.backends.gpu.feeds import GpuFeeds

        return GpuFeeds(lambda: module().open_device(options))

    def put(options: Options, array: np.ndarray) -> Any:
        from fusewright.backends.gpu.arrays import DeviceArray

        return DeviceArray.holding(module().open_device(options), array)

    return Backend(executable, lambda target: module().list_devices(target), feeds, put)


_BACKENDS = {
    "cpu": Backend(_for_cpu, _processors),
    "interpreter": Backend(Interpreted, lambda _: [f"NumPy {np.__version__}"]),
    "cuda": _gpu("cuda", "Cuda"),
    "cuda-sim": _gpu("cuda", "Cuda"),
    "vulkan": _gpu("vulkan", "Vulkan"),
}


TARGETS = tuple(_BACKENDS)


def find_backend(target: str) -> Backend:
    if not isinstance(target, str) or target not in _BACKENDS:
        hint = suggestion(str(target), _BACKENDS) or f"; the targets are {', '.join(_BACKENDS)}"
        raise Error(f"unknown target {target!r}{hint}")
    return _BACKENDS[target]
