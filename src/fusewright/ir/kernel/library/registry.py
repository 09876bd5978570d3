"""The table of the library's functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from fusewright.ir.kernel.scalar import Scalar

Write = TypeVar("Write", bound=Callable[..., Scalar])


class Function(NamedTuple):
    write: Callable[..., Scalar]  # takes the op's arguments, and then its detail if it has one
    cost: int
    rare: bool
    trips: int


FUNCTIONS: dict[str, Function] = {}


def function(cost: int, rare: bool = False, trips: int = 0) -> Callable[[Write], Write]:
    """Define the opcode of this name. `cost` counts its core ops for a 32-bit type, slow paths aside.

    `trips` bounds those of all the loops that it may run, for any type, slow paths included.
    """

    def register(write: Write) -> Write:
        FUNCTIONS[write.__name__] = Function(write, cost, rare, trips)
        return write

    return register
