"""A module as PTX and calls of cuBLAS."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from fusewright.backends.cuda.dots import DotsToCalls
from fusewright.backends.cuda.gemm import Gemm
from fusewright.backends.cuda.kernels import KernelModule
from fusewright.backends.gpu.compilation import GpuCompilation
from fusewright.backends.gpu.script import Launch
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.kernel.ir import Kernel
from fusewright.ir.targets import GpuTarget
from fusewright.options import Options
from fusewright.passes.driver import Watch

_ANY_NVIDIA_GPU = GpuTarget(subgroup_threads=32, group_threads=1024, resident_threads=1 << 18, shared_bytes=48 << 10)


class Compilation(GpuCompilation):
    def __init__(self, module: Module, options: Options, arch: str, watch: Watch | None = None) -> None:
        self._arch = arch
        self._gemms: dict[Instruction, Gemm] = {}
        super().__init__(module, options, _ANY_NVIDIA_GPU, watch)

    def call_libraries(self) -> None:
        dots = DotsToCalls(self.normalized, self.options.tf32)
        self.normalized, self._gemms = dots.module, dots.gemms

    def write_code(self) -> None:
        super().write_code()
        self._kernels = KernelModule(self.program, self.options)

    def library_call(self, instruction: Instruction) -> Gemm | None:
        return self._gemms.get(instruction)

    def library_in_numpy(self, call: Instruction) -> Callable[..., np.ndarray] | None:
        gemm = self._gemms.get(call)
        return functools.partial(gemm.in_numpy, call.shape) if gemm else None

    def entry(self, kernel: Kernel) -> Launch:
        return self._kernels.entries[kernel]

    def code(self) -> str:
        return self.emit("ptx")

    def emit(self, stage: str) -> str:
        return self._kernels.translate(self._arch, stage)
