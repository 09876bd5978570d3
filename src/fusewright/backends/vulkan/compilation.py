"""A module as SPIR-V, for one device."""

from __future__ import annotations

from fusewright.backends.gpu.compilation import GpuCompilation
from fusewright.backends.gpu.script import Launch
from fusewright.backends.vulkan.features import Features
from fusewright.backends.vulkan.shaders import Shader
from fusewright.backends.vulkan.spirv.kernels import Kernels
from fusewright.backends.vulkan.spirv.memory import WORD_BYTES
from fusewright.ir.graph.modules import Module
from fusewright.ir.kernel.ir import Kernel
from fusewright.ir.targets import GpuTarget
from fusewright.options import Options
from fusewright.passes.driver import Watch
from fusewright.passes.schedule.gpu.sizes import power_below


class Compilation(GpuCompilation):
    def __init__(self, module: Module, options: Options, features: Features, watch: Watch | None = None) -> None:
        self._features = features
        super().__init__(module, options, _target(features), watch)

    def write_code(self) -> None:
        super().write_code()
        self.kernels = Kernels(self.program, self.options, self._features)

    def entry(self, kernel: Kernel) -> Launch:
        return self.kernels.entries[kernel]

    def code(self) -> list[Shader]:
        return list(self.kernels.shaders.values())

    def emit(self, stage: str) -> str:
        return self.kernels.disassembly()

    def kernel_files(self) -> dict[str, bytes]:
        return {f"{name}.spv": data for name, data in self.kernels.modules.items()}


def _target(features: Features) -> GpuTarget:
    threads = power_below(min(features.group_threads, 1024))
    return GpuTarget(
        subgroup_threads=min(features.shuffle_threads, threads),
        group_threads=threads,
        resident_threads=features.resident_threads,
        shared_bytes=features.shared_bytes,
        shared_itemsize=WORD_BYTES,
        torn_itemsizes=tuple(size for size in (1, 2) if not features.stores_alone(size)),
        shared_atomic_itemsize=8 if features.shared_int64_atomics else 4,
        loop_trips=features.loop_trips,
        arena_bytes=power_below(features.largest_buffer),  # a pool rounds other sizes up
        matrix_types=features.matrix_types,
    )
