"""The CPU as a `Device`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fusewright.backends.cpu import dispatch, own_pool
from fusewright.backends.cpu.float_mode import FLUSH_BITS
from fusewright.backends.cpu.generating import threads
from fusewright.backends.cpu.loading import load
from fusewright.backends.cpu.machine_code import describe
from fusewright.backends.cpu.processors import find_processor
from fusewright.backends.device import Device
from fusewright.errors import Error
from fusewright.ir.graph.modules import Module
from fusewright.options import Options
from fusewright.runtime.binary import Binary
from fusewright.runtime.cache import Cache
from fusewright.runtime.custom_calls import Host
from fusewright.runtime.feeds import Feeds
from fusewright.runtime.memory import Capacity, host_capacity

if TYPE_CHECKING:
    from fusewright.backends.cpu.compilation import Compilation
    from fusewright.passes.driver import Watch

_LARGE_BYTES = 1 << 16  # a program with such an array is likely to have tasks


class Cpu(Device):
    """All the cores that this process may use, which share one memory and one pool of threads."""

    @staticmethod
    def describe_all(target: str) -> list[str]:
        found = find_processor(Options(target))
        threads, bits = found.target.threads, 8 * found.target.vector_bytes
        return [f"{found.name}: {found.isa}, {threads} core{'s' * (threads != 1)}, {bits}-bit vectors"]

    def backend(self, options: Options) -> CpuBackend:
        return CpuBackend(options)


class CpuBackend:
    stages: tuple[str, ...] = ("llvm", "asm")

    def __init__(self, options: Options) -> None:
        self._options = options
        self._processor = find_processor(options)
        self.identity = describe(self._processor)
        self.capacity: Capacity | None = host_capacity()

    def compile(self, module: Module, watch: Watch | None = None, to_run: bool = False) -> Compilation:
        if to_run and not self._processor.obstacle:
            dispatch.prepare(cache := Cache() if self._options.cache else None)
            if self._processor.target.threads > 1 and _has_large_array(module):
                threads.prepare(cache)
                own_pool.prepare(cache)
        from fusewright.backends.cpu.compilation import Compilation  # code from the cache needs none of the passes

        return Compilation(module, self._options, self._processor, watch, to_run)

    def load(self, binary: Binary, feeds: Feeds, cache: Cache | None) -> Callable[..., Any]:
        if self._processor.obstacle:
            return self._refuse
        flush_bits = FLUSH_BITS[self._processor.isa] * self._options.ftz
        return load(binary, Host(feeds, self._options.threads, cache), flush_bits)

    def _refuse(self, *args: Any) -> Any:
        raise Error(
            f"code for arch {self._options.arch!r} cannot run on this machine, which {self._processor.obstacle}"
        )


def _has_large_array(module: Module) -> bool:
    computations = module.computations()
    return any(
        each.shape.byte_size >= _LARGE_BYTES for computation in computations for each in computation.instructions
    )
