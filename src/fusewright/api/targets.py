"""The table of targets. Each is imported when first used."""

from __future__ import annotations

import importlib

import numpy as np

from fusewright.api.executable import Executable, Interpreted, Native
from fusewright.api.offloaded import Offloaded
from fusewright.backends.device import Device
from fusewright.errors import Error, suggestion
from fusewright.frontend.given import Given
from fusewright.options import Options
from fusewright.runtime.feeds import Feeds


class Reference(Device):
    """The interpreter's, which needs no back end."""

    @staticmethod
    def describe_all(target: str) -> list[str]:
        return [f"NumPy {np.__version__}"]


# The module of each target's device, the device's class, and that of its executables.
_TARGETS: dict[str, tuple[str, str, type[Native] | None]] = {
    "cpu": ("fusewright.backends.cpu.device", "Cpu", Native),
    "interpreter": (__name__, "Reference", None),
    "cuda": ("fusewright.backends.cuda.device", "Cuda", Offloaded),
    "cuda-sim": ("fusewright.backends.cuda.device", "Cuda", Offloaded),
    "vulkan": ("fusewright.backends.vulkan.device", "Vulkan", Offloaded),
}
TARGETS = tuple(_TARGETS)


def check_target(target: str) -> None:
    if not isinstance(target, str) or target not in _TARGETS:
        hint = suggestion(str(target), _TARGETS) or f"; the targets are {', '.join(_TARGETS)}"
        raise Error(f"unknown target {target!r}{hint}")


def find_device(target: str, number: int | None = None) -> Device:
    check_target(target)
    module, name, _ = _TARGETS[target]
    device: Device = getattr(importlib.import_module(module), name)(target, number or 0)
    return device


def build(given: Given, options: Options, feeds: Feeds) -> Executable:
    if (executable := _TARGETS[options.target][2]) is None:
        return Interpreted(given, options, feeds)
    return executable(given, options, feeds, find_device(options.target, options.device).backend(options))
