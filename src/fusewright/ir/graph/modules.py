"""A whole program, and the devices that run it."""

from __future__ import annotations

from typing import NamedTuple

from fusewright.errors import Place
from fusewright.ir.graph.instructions import Computation


class Devices(NamedTuple):
    """How many devices run a program, each with its own arguments."""

    replicas: int = 1
    partitions: int = 1
    place: Place | None = None  # where the text says so

    @property
    def size(self) -> int:
        return self.replicas * self.partitions

    def header(self) -> str:
        """What follows a module's name in HLO text."""
        replicas = f", replica_count={self.replicas}" if self.replicas > 1 else ""
        return replicas + (f", num_partitions={self.partitions}" if self.partitions > 1 or not replicas else "")


ONE_DEVICE = Devices()


class Module:
    """A program: its entry computation and all that it calls. `devices` is None unless it states them.

    The `fixed` parameters are the same at every call, and come in the layout that the compiler chooses. A module that
    has any takes no tuple.
    """

    __slots__ = ("devices", "entry", "fixed", "name")

    def __init__(
        self, name: str, entry: Computation, devices: Devices | None = None, fixed: tuple[int, ...] = ()
    ) -> None:
        self.fixed = fixed
        self.devices = devices
        self.name = name
        self.entry = entry

    def computations(self) -> list[Computation]:
        """Every computation that the entry reaches, each before its callers."""
        ordered: list[Computation] = []
        seen = {self.entry}
        stack = [(self.entry, iter(self.entry.callees))]
        while stack:
            callee = next(stack[-1][1], None)
            if callee is None:
                ordered.append(stack.pop()[0])
            elif callee not in seen:
                seen.add(callee)
                stack.append((callee, iter(callee.callees)))
        return ordered

    def __str__(self) -> str:
        from fusewright.ir.graph.printer import print_module  # code from the cache needs no op table

        return print_module(self.name, self.devices.header() if self.devices else "", self.computations())

    def __repr__(self) -> str:
        return f"<module {self.name}>"
