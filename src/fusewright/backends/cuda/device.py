"""An NVIDIA GPU, or the simulator of one, as a `Device`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import llvmlite
import numpy as np

from fusewright.backends.cuda.architectures import BASELINE, arch_for, check_arch
from fusewright.backends.cuda.arrays import DeviceArray
from fusewright.backends.cuda.driver import find_capability, open_gpu
from fusewright.backends.cuda.gpu import Allocation, Gpu
from fusewright.backends.cuda.running import Runner
from fusewright.hlo.graph import Module
from fusewright.options import Options
from fusewright.runtime.binary import Binary
from fusewright.runtime.cache import Cache
from fusewright.runtime.donation import donated_leaves
from fusewright.runtime.feeds import Feeds

if TYPE_CHECKING:
    from fusewright.backends.cuda.compilation import Compilation


def open_device(options: Options) -> Gpu:
    if options.target == "cuda":
        return open_gpu(options.device or 0)
    from fusewright.backends.cuda.simulated import open_simulator

    return open_simulator(options.device or 0)


def put(options: Options, array: np.ndarray) -> DeviceArray:
    return DeviceArray(Allocation.holding(open_device(options), array), array.dtype, array.shape)


class Cuda:
    stages: tuple[str, ...] = ("llvm", "ptx")

    def __init__(self, options: Options) -> None:
        self._options = options
        if options.arch is not None:
            self._arch = check_arch(options.arch)
        else:
            capability = find_capability(options.device or 0) if options.target == "cuda" else None
            self._arch = arch_for(capability) if capability else BASELINE
        self.identity = f"{self._arch} llvmlite {llvmlite.__version__}"

    def compile(self, module: Module) -> Compilation:
        from fusewright.backends.cuda.compilation import Compilation  # code from the cache needs none of the passes

        return Compilation(module, self._options, self._arch)

    def load(self, binary: Binary, feeds: Feeds, cache: Cache | None) -> Callable[..., Any]:
        options = self._options
        return Runner(
            binary, feeds, set(donated_leaves(binary.module.entry, options.donate)), lambda: open_device(options)
        )
