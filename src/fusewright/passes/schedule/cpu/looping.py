"""Writes vector loops and tasks. The scheduler decides which; this knows how."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from fusewright.ir.indexing import Index, delinearize
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.ir import Binding
from fusewright.passes.cost import cpu as cost
from fusewright.passes.schedule.dims import ceil_div
from fusewright.passes.schedule.serial import Serial


class Tasks(Serial):
    """Shares the outer iterations of a kernel's one nest among tasks, each of which first runs `prologue`."""

    def __init__(self, builder: Builder, threads: int, prologue: Callable[[], object]) -> None:
        super().__init__(builder)
        self.wanted = cost.wanted_tasks(threads)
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


@contextmanager
def lanes(builder: Builder, width: int) -> Iterator[ir.Map]:
    with builder.map([ir.axis(width)], Binding.LANES) as loop:
        yield loop


def in_last(builder: Builder, block: Index, blocks: int) -> AbstractContextManager[None]:
    """What is written inside runs only in the last of so many blocks."""
    return builder.when(builder.within(block - (blocks - 1), 1)) if blocks > 1 else nullcontext()
