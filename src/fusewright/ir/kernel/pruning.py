"""Removes what nothing needs: unused values, stores to locals that are never read, and loops left empty."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from fusewright.ir.indexing import Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import bodies, carries_memory, effects, results, uses
from fusewright.ir.kernel.ir import Buffer, Statement, Value

_MAY_BE_EMPTY = ir.Map, ir.If


def prune(statements: list[Statement], visible: Collection[Buffer], wanted: Iterable[Value] = ()) -> list[Statement]:
    """Prune in place. Stores to the `visible` buffers stay."""
    _Pruner(visible, wanted).sweep(statements)
    return statements


class _Pruner:
    """Walks backwards. A local is read after it is written, except where a loop carries it through memory."""

    def __init__(self, visible: Iterable[Buffer], wanted: Iterable[Value]) -> None:
        self._read = set(visible)
        self._needed: set[Value | Var] = set(wanted)

    def sweep(self, statements: list[Statement]) -> None:
        kept, needed = [], self._needed
        for statement in reversed(statements):
            if isinstance(statement, Value):
                if statement not in needed:
                    continue
                if type(statement) is ir.Load:
                    self._read.add(statement.buffer)
                needed.update(statement.args if type(statement) is ir.Op else uses(statement))
            elif type(statement) is ir.Store:
                if statement.buffer not in self._read:
                    continue
                needed.update(uses(statement))
            elif not self._keeps(statement):
                continue
            kept.append(statement)
        statements[:] = kept[::-1]

    def _keeps(self, statement: Statement) -> bool:
        match statement:
            case ir.Bind() if statement.var not in self._needed:
                return False
            case ir.Accumulate() | ir.Sort():
                self._read.update(statement.buffers)
            case ir.MultiplyMatrices():
                self._read.add(statement.words)
            case ir.Call():
                self._read.update(stretch.buffer for stretch in statement.among(statement.routine.reads))
            case ir.Map():
                statement.reductions = [r for r in statement.reductions if not self._needed.isdisjoint(r.results)]
        self._needed.update(uses(statement))
        if carries_memory(statement):
            self._read.update(effects([statement]).reads)
        for body in reversed(bodies(statement)):
            self.sweep(body)
        return not isinstance(statement, _MAY_BE_EMPTY) or bool(statement.body or results(statement))
