"""What a back end gives an executable. The cache, donation and the checks of arguments are the same for all."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from fusewright.ir.graph.modules import Module
    from fusewright.passes.driver import Watch
    from fusewright.passes.pipeline import Compilation
    from fusewright.runtime.binary import Binary
    from fusewright.runtime.cache import Cache
    from fusewright.runtime.feeds import Feeds


class Device(Protocol):
    stages: tuple[str, ...]  # those after "hlo" and "loops"
    identity: str  # all that the code depends on, beside the program, the options and our own source

    def compile(self, module: Module, watch: Watch | None = None) -> Compilation: ...

    def load(self, binary: Binary, feeds: Feeds, cache: Cache | None) -> Callable[..., Any]:
        """A function from the arguments' leaves to a tuple of the result's, or to the result if that is an array.

        It returns NotImplemented for arguments that it cannot take as they are. That of an `Offloaded` executable gets
        only leaves that have been checked, and always returns a sequence.
        """

    def load_timed(
        self, compilation: Compilation, feeds: Feeds, cache: Cache | None
    ) -> Callable[..., list[tuple[float, int]]]:
        """A function that runs the program once on checked leaves.

        For each step, in the order of `steps.walk`, it gives the seconds in all and the number of runs. A loop, a
        branch or a swap may have zeros.
        """
