"""The part of a `Device` that is the same for every GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from fusewright.backends.gpu.running import Runner

if TYPE_CHECKING:
    from fusewright.backends.gpu.interface import Gpu
    from fusewright.options import Options
    from fusewright.passes.pipeline import Compilation
    from fusewright.runtime.binary import Binary
    from fusewright.runtime.cache import Cache
    from fusewright.runtime.feeds import Feeds


class GpuDevice:
    def __init__(self, options: Options, open_gpu: Callable[[Options], Gpu]) -> None:
        self._options = options
        self._open_gpu = open_gpu

    def load(self, binary: Binary, feeds: Feeds, cache: Cache | None) -> Runner:
        return Runner(binary, feeds, self._options, self._open_gpu)

    def load_timed(
        self, compilation: Compilation, feeds: Feeds, cache: Cache | None
    ) -> Callable[..., list[tuple[float, int]]]:
        return self.load(compilation.binary(), feeds, cache).time_steps
