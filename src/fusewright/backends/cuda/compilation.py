"""A module as PTX and calls of cuBLAS."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fusewright.backends.cuda.architectures import capability_of
from fusewright.backends.cuda.dots import dots_to_calls
from fusewright.backends.cuda.gemm import Gemm
from fusewright.backends.cuda.kernels import KernelModule
from fusewright.backends.cuda.matrices import matrix_types
from fusewright.backends.gpu.compilation import GpuCompilation
from fusewright.backends.gpu.script import Launch
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.kernel.ir import Kernel
from fusewright.ir.program.calls import Call
from fusewright.ir.targets import GpuTarget
from fusewright.options import Options
from fusewright.passes.driver import Watch
from fusewright.runtime.custom_calls import ON_DEVICE

_ANY_NVIDIA_GPU = GpuTarget(subgroup_threads=32, group_threads=1024, resident_threads=1 << 18, shared_bytes=48 << 10)


class Compilation(GpuCompilation):
    def __init__(self, module: Module, options: Options, arch: str, watch: Watch | None = None) -> None:
        self._arch = arch
        types = matrix_types(capability_of(arch), options.tf32)
        super().__init__(module, options, replace(_ANY_NVIDIA_GPU, matrix_types=types), watch)

    def call_libraries(self) -> None:
        self.normalized = dots_to_calls(self.normalized, self.options.tf32)

    def write_code(self) -> None:
        super().write_code()
        self._kernels = KernelModule(self.program, self.options, self._arch)

    def library_call(self, call: Call) -> Gemm:
        return Gemm.from_attributes(call.attributes)

    def library_in_numpy(self, call: Instruction) -> Callable[..., np.ndarray] | None:
        if call.attrs.get("api_version") != ON_DEVICE:
            return None
        return functools.partial(Gemm.from_attributes(call.attrs["backend_config"]).in_numpy, call.shape)

    def entry(self, kernel: Kernel) -> Launch:
        return self._kernels.entries[kernel]

    def code(self) -> str:
        return self.emit("ptx")

    def emit(self, stage: str) -> str:
        return self._kernels.translate(stage)
