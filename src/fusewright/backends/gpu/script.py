"""A program's steps as the runtime of a GPU takes them.

Buffers are numbered: parameters, results, constants and then temporaries. A `position` is a step's number in a report.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol


class Launch(NamedTuple):
    kernel: str  # its name in the code
    groups: tuple[int, int, int]
    threads: int  # of each workgroup
    by_table: bool = False  # its one argument is the address of a table of the others


class Copy(NamedTuple):
    """From the second buffer to the first."""

    byte_count: int


class LibraryCall(Protocol):
    """Of a library that runs on the device. Its buffers are the operands and then the results."""

    def arguments(self, *addresses: int) -> tuple[Any, ...]: ...


class Command(NamedTuple):
    """What the device does with no help from the host."""

    operation: Launch | Copy | LibraryCall
    buffers: tuple[int, ...]
    writes: tuple[int, ...]  # the other buffers are only read
    position: int


class Swap(NamedTuple):
    first: int
    second: int


class HostCall(NamedTuple):
    number: int  # among the binary's `host_calls`
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    position: int


class Decision(NamedTuple):
    """A signed integer in a buffer, which the host needs in order to go on."""

    buffer: int
    byte_count: int


class Loop(NamedTuple):
    test: list[Step]
    condition: Decision
    body: list[Step]


class CountedLoop(NamedTuple):
    trips: int
    body: list[Step]


class Branch(NamedTuple):
    selector: Decision
    cases: list[list[Step]]


Step = Command | Swap | HostCall | Loop | CountedLoop | Branch


class Script(NamedTuple):
    code: Any  # what `Gpu.load` takes
    constant_offsets: list[int]
    temporaries: list[tuple[int, int]]  # the offset and the size of each
    arena_cuts: tuple[int, ...]  # the offsets at which another allocation starts
    steps: list[Step]


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Loop):
            yield from walk(step.test + step.body)
        elif isinstance(step, CountedLoop):
            yield from walk(step.body)
        elif isinstance(step, Branch):
            yield from walk(inner for case in step.cases for inner in case)
