"""Which loops of a kernel can run all their iterations at once, and which iterations have a local to themselves."""

from __future__ import annotations

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import bodies, extent, walk
from fusewright.ir.kernel.ir import Binding, Buffer, Kernel, SharedBuffer, Statement

Loop = ir.Map | ir.For
_TOGETHER = (Binding.LANES, Binding.THREADS)  # their iterations shuffle, or meet at barriers


class Nesting:
    def __init__(self, kernel: Kernel) -> None:
        self._params = set(kernel.params)
        self._around: dict[Buffer, list[Loop]] = {}  # the loops that hold every use of a local
        self._find_uses(kernel.body, [])
        loops = [statement for statement in walk(kernel.body) if isinstance(statement, Loop)]
        self.at_once = {loop for loop in loops if isinstance(loop, ir.Map) or self._is_independent(loop)}
        self.locals: dict[Loop | None, list[Buffer]] = {}
        for buffer, around in self._around.items():
            homes = [loop for loop in around if loop in self.at_once]
            if isinstance(buffer, SharedBuffer):
                homes = [loop for loop in homes if isinstance(loop, ir.Map) and loop.binding is Binding.GROUPS]
            self.locals.setdefault(homes[-1] if homes else None, []).append(buffer)
        self.room: dict[Loop, int] = {}  # the elements that one iteration needs at once, at the least
        self._measure(kernel.body)

    def _find_uses(self, statements: list[Statement], around: list[Loop]) -> None:
        for statement in statements:
            for buffer in _buffers(statement):
                if buffer not in self._params:
                    earlier = self._around.get(buffer, around)
                    self._around[buffer] = [loop for loop, other in zip(earlier, around) if loop is other]
            for body in bodies(statement):
                self._find_uses(body, [*around, statement] if isinstance(statement, Loop) else around)

    def _is_independent(self, loop: ir.For) -> bool:
        """A buffer that each iteration fills afresh is in the way, unless nothing else uses it."""
        if loop.carries or loop.through_memory:
            return False
        for statement in walk(loop.body):
            if isinstance(statement, ir.Barrier | ir.Accumulate | ir.Sort | ir.Call):
                return False
            is_outer_store = isinstance(statement, ir.Store) and loop not in self._around.get(statement.buffer, ())
            if is_outer_store and isinstance(statement, ir.Store) and not statement.index.stride(loop.axis):
                return False
        return True

    def _measure(self, statements: list[Statement]) -> int:
        most = 1
        for statement in statements:
            room = max([self._measure(body) for body in bodies(statement)], default=1)
            if isinstance(statement, ir.Call):
                room = statement.trips * self._measure(statement.routine.body)
            if isinstance(statement, Loop):
                room = self.room[statement] = room + sum(local.size for local in self.locals.get(statement, ())) // 16
                room *= extent(statement.axes) if isinstance(statement, ir.Map) and runs_whole(statement) else 1
            most = max(most, room)
        return most


def runs_whole(loop: Loop) -> bool:
    return isinstance(loop, ir.Map) and loop.binding in _TOGETHER


def _buffers(statement: Statement) -> tuple[Buffer, ...]:
    if isinstance(statement, ir.Load | ir.Store):
        return (statement.buffer,)
    if isinstance(statement, ir.Call):
        return tuple(stretch.buffer for stretch in statement.stretches)
    if isinstance(statement, ir.OfMatrices):
        return (statement.words,)
    return statement.buffers if isinstance(statement, ir.Accumulate | ir.Sort) else ()
