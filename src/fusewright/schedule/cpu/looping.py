"""Writes serial loops, vector loops and tasks. The scheduler decides which; this knows how."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from fusewright.indexing import ZERO, Index, constant, delinearize
from fusewright.loops import ir
from fusewright.loops.builder import Builder
from fusewright.loops.ir import Binding, Value
from fusewright.schedule.cpu.dims import ceil_div

_TASKS_PER_THREAD = 8

Step = Callable[[Index, list[Value]], list[Value]]


class Serial:
    """Runs the outer iterations of a nest one after another."""

    wanted = 1  # how many pieces the nest should offer

    def __init__(self, builder: Builder, through_memory: bool = False) -> None:
        self.builder = builder
        self._through_memory = through_memory

    @contextmanager
    def over(self, extents: Sequence[int]) -> Iterator[list[Index]]:
        with ExitStack() as stack:
            yield [stack.enter_context(self.counting(size)) for size in extents]

    @contextmanager
    def counting(self, count: int, limit: Index | None = None) -> Iterator[Index]:
        if count == 1:
            yield ZERO
            return
        with self.builder.loop(ir.axis(count), limit=limit, through_memory=self._through_memory) as loop:
            yield loop.axis.index


class Tasks(Serial):
    """Shares the outer iterations of a kernel's one nest among tasks, each of which first runs `prologue`."""

    def __init__(self, builder: Builder, threads: int, prologue: Callable[[], object]) -> None:
        super().__init__(builder)
        self.wanted = threads * _TASKS_PER_THREAD
        self._prologue = prologue

    @contextmanager
    def over(self, extents: Sequence[int]) -> Iterator[list[Index]]:
        shared = next((n for n in range(len(extents)) if math.prod(extents[:n]) >= self.wanted), len(extents))
        count = math.prod(extents[:shared])
        each = max(1, count // self.wanted)
        task = ir.axis(ceil_div(count, each))
        with self.builder.map([task], Binding.TASKS):
            self._prologue()
            first = task.index * each
            with self.counting(each, count - first) as step, super().over(extents[shared:]) as rest:
                yield [*delinearize(first + step, extents[:shared]), *rest]


def fold(
    builder: Builder, count: int, state: list[Value], step: Step, unrolled: int, limit: Index | None = None
) -> list[Value]:
    """The state after `count` steps, or `limit` if that is fewer. Up to `unrolled` steps need no loop."""
    if count <= unrolled and (limit is None or limit.lo >= count):
        for number in range(count):
            state = step(constant(number), state)
        return state
    with builder.loop(ir.axis(count), state, limit) as loop:
        for carry, value in zip(loop.carries, step(loop.axis.index, [carry.current for carry in loop.carries])):
            carry.next = value
    return [carry.result for carry in loop.carries]


@contextmanager
def lanes(builder: Builder, width: int) -> Iterator[ir.Map]:
    with builder.map([ir.axis(width)], Binding.LANES) as loop:
        yield loop


def vector_width(count: int, register_lanes: int, registers: int) -> int:
    """The lanes of one step of a loop: several registers, but fewer or more if that leaves no remainder."""
    width = register_lanes * registers
    if count <= width or 1.5 * width < count <= 2 * width:
        return count
    narrower = width // 2
    return narrower if count % width and narrower >= register_lanes and not count % narrower else width
