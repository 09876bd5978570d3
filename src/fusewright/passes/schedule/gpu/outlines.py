"""Takes a thread's long loops and branches apart, into short runs of statements between which it can pause."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fusewright.ir.graph.dtypes import PRED, S32, S64
from fusewright.ir.indexing import ZERO, Index, Var
from fusewright.ir.kernel import ir, library
from fusewright.ir.kernel.analysis import bodies, effects, indices, results, uses, walk
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.ir import Buffer, Statement, Value

# An update that compares and swaps goes round again for each rival that gets in first.
_ATTEMPTS = 256


def most_trips(statements: Iterable[Statement]) -> float:
    """How many trips one thread may take, in all the loops that an emitter writes for scheduled statements."""
    total = 0.0
    for statement in statements:
        if isinstance(statement, ir.Op):
            total += library.most_trips(statement.opcode)
        elif isinstance(statement, ir.For):
            total += statement.axis.extent * (1 + most_trips(statement.body))
        elif isinstance(statement, ir.Map):
            each = most_trips(statement.body) + sum(most_trips(r.combiner.body) for r in statement.reductions)
            total += each * (statement.axes[0].extent if statement.binding is ir.Binding.LANES else 1)
        elif isinstance(statement, ir.If):
            total += most_trips(statement.body)
        elif isinstance(statement, ir.Accumulate):
            total += _ATTEMPTS * (1 + most_trips(statement.combiner.body))
        elif isinstance(statement, ir.While):
            return math.inf
    return total


@dataclass(eq=False)
class Run:
    """Statements that are short enough to run without a pause."""

    statements: list[Statement] = field(default_factory=list)
    trips: float = 0
    inputs: list[Value | Var] = field(default_factory=list)  # which it finds in their cells


@dataclass(eq=False)
class Region:
    """Parts that run if a flag is set: once, or for as long as it stays so."""

    flag: Buffer
    parts: list[Run | Region]
    repeats: bool


class Outline:
    """Counters, carries and all else that passes between runs lie in locals, the `cells`, unless they are `given`."""

    def __init__(self, statements: list[Statement], given: Iterable[Var], longest: int) -> None:
        self._longest = longest
        self.cells: dict[Value | Var, Buffer] = {}
        self.runs: list[Run] = []
        self.parts = self._parts(statements)
        outer = set(given)
        for run in self.runs:
            run.inputs = [needed for needed in _inputs(run.statements) if needed not in outer]
            for needed in run.inputs:
                self.cells.setdefault(needed, _cell_for(needed))

    def _parts(self, statements: Iterable[Statement]) -> list[Run | Region]:
        parts: list[Run | Region] = []
        for statement in statements:
            if not bodies(statement) or most_trips([statement]) <= self._longest:
                self._add(parts, [statement])
            else:
                setup, region = self._open(statement)
                self._add(parts, setup)
                parts.append(region)
        return parts

    def _add(self, parts: list[Run | Region], statements: list[Statement]) -> None:
        trips, last = most_trips(statements), parts[-1] if parts else None
        if not isinstance(last, Run) or last.trips + trips > self._longest:
            last = Run()
            parts.append(last)
            self.runs.append(last)
        last.statements += statements
        last.trips += trips

    def _open(self, statement: Statement) -> tuple[list[Statement], Region]:
        """What comes before the region, and the region."""
        flag = Buffer(PRED, 1)
        enter = ir.Store(flag, ZERO, ir.const(PRED, True))
        match statement:
            case ir.If(condition, body):
                return [ir.Store(flag, ZERO, condition)], Region(flag, self._parts(body), False)
            case ir.While(test, condition, body):
                trip = [*test, ir.Store(flag, ZERO, condition), ir.If(condition, body)]
                return [enter], Region(flag, self._parts(trip), True)
            case ir.For(axis, _, _, body, carries):
                counter = self.cells[axis] = _cell_for(axis)
                for carry in carries:
                    self.cells[carry.current] = self.cells[carry.result] = _cell_for(carry.init)
                parts = self._parts(body)
                self._add(parts, self._latch(statement, flag))
                inits = [ir.Store(self.cells[carry.current], ZERO, carry.init) for carry in carries]
                return [enter, ir.Store(counter, ZERO, ir.const(counter.dtype, 0)), *inits], Region(flag, parts, True)
        raise AssertionError(f"a {type(statement).__name__} cannot pause")

    def _latch(self, loop: ir.For, flag: Buffer) -> list[Statement]:
        builder, counter, following = Builder(), self.cells[loop.axis], loop.axis.index + 1
        for carry in loop.carries:
            builder.store(self.cells[carry.current], ZERO, carry.next)
        builder.store(counter, ZERO, builder.index_value(following, counter.dtype))
        again = builder.within(following, loop.axis.extent)
        if loop.limit:
            again = builder.op("and", PRED, again, builder.within(loop.limit - following - 1, loop.limit.hi))
        builder.store(flag, ZERO, again)
        return builder.body


def _cell_for(thing: Value | Var) -> Buffer:
    return Buffer(thing.dtype if isinstance(thing, Value) else S32 if thing.hi < (1 << 31) - 1 else S64, 1)


def _inputs(statements: list[Statement]) -> list[Value | Var]:
    inside = walk(statements)
    loops = [statement for statement in inside if isinstance(statement, ir.For)]
    defined = {result for statement in inside for result in results(statement)} | effects(statements).variables
    defined.update(carry.current for loop in loops for carry in loop.carries)
    wanted: list[Value | Var] = [used for statement in inside for used in uses(statement) if isinstance(used, Value)]
    for index in [*indices(statements), *(loop.limit for loop in loops if loop.limit)]:
        wanted += _variables(index)
    return [used for used in dict.fromkeys(wanted) if used not in defined and not isinstance(used, ir.Const)]


def _variables(index: Index) -> Iterator[Var]:
    """In an order that is always the same, unlike that of `index.vars`."""
    for part in (index, *(division.inner for division in index.divisions())):
        yield from (atom for atom in part.terms if isinstance(atom, Var))
