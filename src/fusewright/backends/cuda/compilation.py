"""A module as PTX and calls of cuBLAS."""

from __future__ import annotations

from fusewright.backends.cuda.dots import DotsToCalls
from fusewright.backends.cuda.gemm import Gemm
from fusewright.backends.cuda.kernels import Entry, KernelModule
from fusewright.backends.gpu.compilation import GpuCompilation
from fusewright.ir.graph.instructions import Instruction, Module
from fusewright.ir.kernel.ir import Kernel
from fusewright.options import Options
from fusewright.passes.schedule.gpu import GpuTarget

_ANY_NVIDIA_GPU = GpuTarget(subgroup_threads=32, group_threads=1024, resident_threads=1 << 18, shared_bytes=48 << 10)


class Compilation(GpuCompilation):
    def __init__(self, module: Module, options: Options, arch: str) -> None:
        self._arch = arch
        self._tf32 = options.tf32
        super().__init__(module, options, _ANY_NVIDIA_GPU)
        self._kernels = KernelModule(self.program, options)

    def call_libraries(self, normalized: Module) -> Module:
        self._dots = DotsToCalls(normalized, self._tf32)
        return self._dots.module

    def library_call(self, instruction: Instruction) -> Gemm | None:
        return self._dots.gemms.get(instruction)

    def entry(self, kernel: Kernel) -> Entry:
        return self._kernels.entries[kernel]

    def code(self) -> str:
        return self.emit("ptx")

    def emit(self, stage: str) -> str:
        return self._kernels.translate(self._arch, stage)
