"""A call out of a program. Passes order, share and give buffers to all by the same rules, whatever they reach."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fusewright.errors import Error, Place
from fusewright.ir.graph.shapes import Shape

if TYPE_CHECKING:
    from fusewright.ir.lapack import Plan

EACH_DEVICE = "fusewright.each_device"  # the target of a custom call; `definitions.each_device` says what it does


@dataclass(frozen=True)
class Named:
    """A function that is found by its name when the program is loaded: a user's, or one of JAX's callbacks."""

    name: str
    asks_for_typed: bool  # the program says that it is a handler for XLA's typed FFI
    is_typed: bool = False  # it is one, and so sees the layouts and the aliases that the call declares


@dataclass(frozen=True)
class Lapack:
    plan: Plan


@dataclass(frozen=True)
class DeviceLibrary:
    """Such as cuBLAS, which runs on the device in its turn among the kernels."""

    name: str


@dataclass(frozen=True)
class Infeed:
    entry: Shape


@dataclass(frozen=True)
class Outfeed:
    entry: Shape


@dataclass(frozen=True)
class Exchange:
    opcode: str
    groups: tuple[tuple[int, ...], ...]  # or pairs, of ranks


@dataclass(frozen=True)
class Entropy:
    """Fills its result with the system's random bytes."""


@dataclass(frozen=True)
class EachDevice:
    """Runs the instruction's function for each device. The back end compiles that, so no host function is needed."""


Callee = Named | Lapack | DeviceLibrary | Infeed | Outfeed | Exchange | Entropy | EachDevice


@dataclass(frozen=True, eq=False)
class Call:
    """Its operands and results are arrays and tokens, each of which has a buffer."""

    name: str
    place: Place | None
    callee: Callee
    operands: tuple[Shape, ...]
    results: tuple[Shape, ...]
    gives_tuple: bool
    has_effects: bool  # it runs once, in its turn, whether or not its results are used
    attributes: str = ""  # a `backend_config`, which each kind of callee reads in its own way
    aliases: dict[int, int] = field(default_factory=dict)  # for a result that updates an operand in place, which
    scratch: frozenset[int] = frozenset()  # the results that are only the callee's room to work in

    @property
    def is_typed(self) -> bool:
        return isinstance(self.callee, Named) and self.callee.is_typed

    def error(self, cause: str) -> Error:
        """For a call of a `Named` function. The cause reads on from its name."""
        assert isinstance(self.callee, Named)
        return Error(f"custom-call '{self.name}' to {self.callee.name} {cause}", self.place)
