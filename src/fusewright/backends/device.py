"""The one model of devices, which `fw.compile`, `fw.jit` and the JAX plug-in all go through.

A device holds buffers, and runs what its back end compiles. A buffer is a NumPy array if the device's memory is the
host's, and otherwise a `ResidentArray`. A call borrows its temporaries from the device's pool.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from fusewright.runtime.arguments import Buffer
from fusewright.runtime.feeds import Feeds

if TYPE_CHECKING:
    from fusewright.backends.gpu.interface import Gpu
    from fusewright.ir.graph.modules import Module
    from fusewright.options import Options
    from fusewright.passes.driver import Watch
    from fusewright.passes.pipeline import Compilation
    from fusewright.runtime.binary import Binary
    from fusewright.runtime.cache import Cache
    from fusewright.runtime.memory import Capacity


@dataclass(frozen=True)
class Device:
    """Making one opens nothing, so that code can be compiled for a device that is not there."""

    target: str
    number: int = 0

    @staticmethod
    def describe_all(target: str) -> list[str]:
        """Each of the target's devices, in the order of their numbers. It raises why there are none."""
        raise NotImplementedError

    def open(self) -> Gpu | None:
        """The GPU, if it is one. This raises why it cannot be used."""
        return None

    def backend(self, options: Options) -> Backend:
        raise NotImplementedError

    def feeds(self) -> Feeds:
        """A client's queues."""
        return Feeds()

    def put(self, array: Any) -> Buffer:
        """A row-major copy in this device's memory."""
        return np.array(array, order="C")


class Backend(Protocol):
    """Compiles for one device, with one set of options. The cache, donation and the checks of arguments come free."""

    stages: tuple[str, ...]  # those after "hlo" and "loops"
    identity: str  # all that the code depends on, beside the program, the options and our own source
    capacity: Capacity | None  # of the device's memory; None if code is made for a device that may be elsewhere

    def compile(self, module: Module, watch: Watch | None = None, to_run: bool = False) -> Compilation:
        """`to_run` says that its `binary` is wanted next, so that work on that can begin before the passes end."""

    def load(self, binary: Binary, feeds: Feeds, cache: Cache | None) -> Callable[..., Any]:
        """A function from the arguments' leaves to a tuple of the result's, or to the result if that is an array.

        It returns NotImplemented for arguments that it cannot take as they are. That of an `Offloaded` executable is
        a `Runner`. It tells `observers` of its steps.
        """
