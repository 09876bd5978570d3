"""Writes loops whose iterations run one after another."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from fusewright.ir.indexing import ZERO, Index, constant
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.cloning import inline
from fusewright.ir.kernel.ir import Block, Buffer, Value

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


def fold(
    builder: Builder,
    count: int,
    state: list[Value],
    step: Step,
    unrolled: int,
    limit: Index | None = None,
    through_memory: bool = False,
) -> list[Value]:
    """The state after `count` steps, or `limit` if that is fewer. Up to `unrolled` steps need no loop."""
    if count <= unrolled and (limit is None or limit.lo >= count):
        for number in range(count):
            state = step(constant(number), state)
        return state
    with builder.loop(ir.axis(count), state, limit, through_memory) as loop:
        for carry, value in zip(loop.carries, step(loop.axis.index, [carry.current for carry in loop.carries])):
            carry.next = value
    return [carry.result for carry in loop.carries]


def update_in_turn(
    builder: Builder, buffers: Sequence[Buffer], indices: Sequence[Index], values: Sequence[Value], combiner: Block
) -> None:
    """An `Accumulate` whose elements nothing else touches meanwhile."""
    olds = [builder.load(buffer, index) for buffer, index in zip(buffers, indices)]
    for buffer, index, new in zip(buffers, indices, inline(builder, combiner, [*olds, *values])):
        builder.store(buffer, index, new)
