"""An NVIDIA GPU, or the simulator of one, as a `Device`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import llvmlite

from fusewright.backends.cuda.architectures import BASELINE, arch_for, check_arch
from fusewright.backends.cuda.driver import Driver, find_capability, open_gpu
from fusewright.backends.gpu.device import GpuBackend, GpuDevice
from fusewright.backends.gpu.interface import Gpu
from fusewright.ir.graph.modules import Module
from fusewright.options import Options
from fusewright.runtime.memory import Capacity, host_capacity

if TYPE_CHECKING:
    from fusewright.backends.cuda.compilation import Compilation
    from fusewright.passes.driver import Watch


class Cuda(GpuDevice):
    def open(self) -> Gpu:
        if self.target == "cuda":
            return open_gpu(self.number)
        from fusewright.backends.cuda.simulated import open_simulator

        return open_simulator(self.number)

    @staticmethod
    def describe_all(target: str) -> list[str]:
        if target != "cuda":
            return [Cuda(target).open().kind]
        driver, lines = Driver(), []
        for ordinal in range(max(driver.call("cuDeviceGetCount"), 1)):  # with none, asking for the first says so
            device = driver.device(ordinal)
            memory = driver.call("cuDeviceTotalMem", device)
            lines.append(f"{driver.name(device)}: {memory / 2**30:,.1f} GiB, sm_{find_capability(ordinal)}")
        return lines

    def backend(self, options: Options) -> CudaBackend:
        return CudaBackend(self, options)


class CudaBackend(GpuBackend):
    stages: tuple[str, ...] = ("llvm", "ptx")

    def __init__(self, device: Cuda, options: Options) -> None:
        super().__init__(device, options)
        self.capacity: Capacity | None = None if options.target == "cuda" else host_capacity()
        if options.arch is not None:
            self._arch = check_arch(options.arch)
        elif options.target == "cuda" and (capability := find_capability(device.number)):
            driver, self._arch = Driver(), arch_for(capability)
            byte_count = driver.call("cuDeviceTotalMem", driver.device(device.number))
            self.capacity = Capacity(f"cuda:{device.number}", byte_count)
        else:
            self._arch = BASELINE
        self.identity = f"{self._arch} llvmlite {llvmlite.__version__}"

    def compile(self, module: Module, watch: Watch | None = None, to_run: bool = False) -> Compilation:
        from fusewright.backends.cuda.compilation import Compilation  # code from the cache needs none of the passes

        return Compilation(module, self._options, self._arch, watch)
