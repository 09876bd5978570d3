"""What a running program needs of the other ranks. The `mpi` package supplies it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np

HostFunction = Callable[[list[np.ndarray], list[np.ndarray]], None]  # reads the first list, and fills the second


class Peers(Protocol):
    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def exchange(self, opcode: str, groups: tuple[tuple[int, ...], ...], byte_count: int) -> HostFunction:
        """One of `traits.EXCHANGES`, among groups or pairs of ranks, for a contiguous operand of so many bytes.

        Ask for it while the program is compiled, because all ranks then make its communicator together.
        """
