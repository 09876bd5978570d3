"""Replays a command list as a CUDA graph, which costs the host one call however many kernels it has."""

from __future__ import annotations

from collections.abc import Callable

from fusewright.backends.gpu.interface import Addresses

Start = Callable[[], object]

_REMEMBERED = 32


class Replays:
    """A graph holds addresses, and takes as long to make as many launches. So one is made once addresses recur."""

    def __init__(self, launch: Callable[[Addresses], None], capture: Callable[[Addresses], Start]) -> None:
        self._launch, self._capture = launch, capture
        self._graphs: dict[Addresses, Start | None] = {}

    def start(self, addresses: Addresses) -> None:
        if start := self._graphs.get(addresses):
            start()
        elif addresses in self._graphs:
            start = self._graphs[addresses] = self._capture(addresses)
            start()
        else:
            self._launch(addresses)
            if len(self._graphs) >= _REMEMBERED:
                self._graphs = dict(list(self._graphs.items())[1:])
            self._graphs[addresses] = None
