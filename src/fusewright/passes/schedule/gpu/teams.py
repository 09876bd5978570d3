"""Writes statements that a team of threads runs together.

Every thread computes every scalar, so all agree on each branch. Loops are shared out, reductions meet by shuffles and
in shared memory, and a barrier stands wherever one statement needs what another did to memory.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from fusewright.ir.graph.dtypes import PRED
from fusewright.ir.indexing import Index, constant
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, extent, is_pure, results
from fusewright.ir.kernel.cloning import inline
from fusewright.ir.kernel.combiners import Regrouping, regrouping
from fusewright.ir.kernel.ir import Buffer, Statement, Value
from fusewright.passes.cost import gpu as cost
from fusewright.passes.schedule.gpu.plans import Plan, Role, Team, unroll_factor
from fusewright.passes.schedule.gpu.threads import State, ThreadWriter, parts, unrolled_steps
from fusewright.passes.schedule.gpu.workgroups import Grid
from fusewright.passes.schedule.serial import fold
from fusewright.passes.schedule.sums import fold_in_blocks, needs_blocks


class Divergence(Exception):
    """Teams of one workgroup would have to meet where some of them may never come."""


@dataclass(frozen=True)
class _Accesses:
    reads: frozenset[Buffer] = frozenset()
    writes: frozenset[Buffer] = frozenset()

    def __or__(self, other: _Accesses) -> _Accesses:
        return _Accesses(self.reads | other.reads, self.writes | other.writes)

    def clashes(self, other: _Accesses) -> bool:
        return bool(self.writes & (other.reads | other.writes) or self.reads & other.writes)


class TeamWriter:
    def __init__(self, grid: Grid, thread: ThreadWriter, team: Team) -> None:
        self._grid, self._builder, self._thread, self._team = grid, grid.builder, thread, team
        self._plan = Plan(team.size)
        number = grid.thread.index
        self.slot = number % team.per_group if team.interleaved else number // team.size  # which team this is
        self._rank = number // team.per_group if team.interleaved else number % team.size
        self.is_active: Value = ir.const(PRED, True)  # a spare team only keeps the others company at barriers
        self._common: set[Buffer] = set()
        self._by_first = self._by_any = _Accesses()  # since the last barrier: the first thread's alone, and others
        self._may_diverge = False

    def write(self, statements: list[Statement], outside: Collection[Buffer]) -> None:
        shared, updated = self._plan.team_locals(statements, outside), effects(statements).updated
        for local in sorted(shared, key=lambda buffer: buffer.byte_size):
            buffer, start = self._grid.for_each_group(local.dtype, local.size * self._team.per_group, local in updated)
            self._thread.buffers[local] = buffer, (start + self.slot * local.size) * -1
        self._thread.place_locals(statements, outside)
        self._common = {*outside, *shared}
        self._run(statements)

    def _run(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            if is_pure(statement):
                if isinstance(statement, ir.Load):
                    self._note(self._accesses(statement))
                self._thread.run([statement])
            elif (role := self._plan.role(statement)) is Role.ALONE:
                self._alone(statement)
            elif role is Role.SPREAD:
                assert isinstance(statement, ir.Map)
                self._spread(statement)
            else:
                self._in_step(statement)

    def _accesses(self, statement: Statement) -> _Accesses:
        done = effects([statement])
        return _Accesses(frozenset(done.reads) & self._common, frozenset(done.writes) & self._common)

    def _note(self, accesses: _Accesses, by_first: bool = False) -> None:
        """Called before they are made, so that a barrier can part them from any that they clash with."""
        if accesses.clashes(self._by_any if by_first else self._by_any | self._by_first):
            self._barrier()
        if by_first:
            self._by_first |= accesses
        else:
            self._by_any |= accesses

    def _barrier(self) -> None:
        self._meet()
        self._builder.barrier()
        self._by_first = self._by_any = _Accesses()

    def _meet(self) -> None:
        if self._may_diverge:
            raise Divergence

    def _alone(self, statement: Statement) -> None:
        builder, thread = self._builder, self._thread
        values = [value for value in results(statement) if isinstance(value, Value)]
        cells = [self._grid.for_each_group(value.dtype, self._team.per_group) for value in values]
        passed = frozenset(buffer for buffer, _ in cells)
        self._note(self._accesses(statement) | _Accesses(writes=passed), by_first=True)
        has_rivals, thread.has_rivals = thread.has_rivals, self._grid.group.extent * self._team.per_group > 1
        with builder.when(builder.op("and", PRED, builder.within(self._rank, 1), self.is_active)):
            thread.run([statement])
            for value, (buffer, start) in zip(values, cells):
                builder.store(buffer, start + self.slot, thread.value(value))
        thread.has_rivals = has_rivals
        self._note(_Accesses(reads=passed))
        for value, (buffer, start) in zip(values, cells):
            thread.values[value] = builder.load(buffer, start + self.slot)

    def _spread(self, loop: ir.Map) -> None:
        builder, thread, size = self._builder, self._thread, self._team.size
        self._note(self._accesses(loop))
        count = extent(loop.axes)
        most = 1 if self._team.interleaved else min(count // size, count & -count)
        lanes = unroll_factor(loop, self._grid.target, most)
        steps, rest = divmod(count // lanes, size)

        def step(number: Index, state: State) -> State:
            return thread.iterations(loop, (number * size + self._rank) * lanes, lanes, state)

        def own_share(state: State) -> State:
            updates = bool(effects(loop.body).updated)
            if needs_blocks(loop, steps * lanes):
                state = fold_in_blocks(builder, loop, steps, lanes, state, step, updates)
            else:
                state = fold(builder, steps, state, step, unrolled_steps(loop.body, lanes), through_memory=updates)
            return thread.only_if(builder.within(self._rank, rest), state, lambda state: step(constant(steps), state))

        found = [each for reduction in loop.reductions if (each := regrouping(reduction.combiner))]
        inits = [thread.each(reduction.inits) for reduction in loop.reductions]
        starts = [value for each, first in zip(found, inits) for value in each.start(first)]
        totals = thread.only_if(self.is_active, starts, own_share)
        if totals:
            flat_inits = [value for first in inits for value in first]
            thread.define_results(loop, self._combine(loop, found, flat_inits, self._gather(loop, found, totals)))

    def _combine(self, loop: ir.Map, found: Sequence[Regrouping], first: State, second: State) -> State:
        triples = zip(found, parts(loop, first), parts(loop, second))
        return [value for each, a, b in triples for value in inline(self._builder, each.combiner, [*a, *b])]

    def _gather(self, loop: ir.Map, found: Sequence[Regrouping], totals: State) -> State:
        """The total of the whole team, in each of its threads."""
        builder, (size, count, interleaved) = self._builder, self._team
        spacing = count if interleaved else 1
        near = max(1, min(size, self._grid.target.subgroup_threads // spacing))
        self._meet()
        for level in range(near.bit_length() - 1):
            totals = self._combine(loop, found, totals, [builder.shuffle(v, spacing << level) for v in totals])
        if near == size:
            return totals
        cells = [self._grid.for_each_group(value.dtype, size // near * count) for value in totals]
        passed = frozenset(buffer for buffer, _ in cells)
        self._note(_Accesses(writes=passed))
        with builder.when(builder.within(self._rank % near, 1)):
            for value, (buffer, start) in zip(totals, cells):
                builder.store(buffer, start + self._rank // near * count + self.slot, value)
        self._note(_Accesses(reads=passed))

        def partial(number: Index) -> State:
            return [builder.load(buffer, start + number * count + self.slot) for buffer, start in cells]

        def step(number: Index, state: State) -> State:
            return self._combine(loop, found, state, partial(number + 1))

        return fold(builder, size // near - 1, partial(constant(0)), step, cost.READ_IN_TURN // len(totals))

    def _in_step(self, statement: Statement) -> None:
        builder, thread = self._builder, self._thread
        match statement:
            case ir.Map():
                inits = thread.each(init for reduction in statement.reductions for init in reduction.inits)
                thread.define_results(statement, thread.in_order(statement, inits, self._trip, through_memory=True))
            case ir.For(axis, limit):
                inits = thread.each(carry.init for carry in statement.carries)

                def step(index: Index, state: State) -> State:
                    thread.variables[axis] = index
                    thread.values.update(zip((carry.current for carry in statement.carries), state))
                    self._trip(statement.body)
                    return thread.each(carry.next for carry in statement.carries)

                with self._branching(limit is not None):
                    finals = fold(builder, axis.extent, inits, step, 1, limit and thread.index(limit), True)
                thread.values.update(zip((carry.result for carry in statement.carries), finals))
            case ir.If():
                before = self._by_first, self._by_any
                with self._branching(True), builder.when(thread.value(statement.condition)):
                    self._run(statement.body)
                self._by_first, self._by_any = self._by_first | before[0], self._by_any | before[1]
            case ir.While():
                self._while(statement)

    def _while(self, loop: ir.While) -> None:
        leaving = []

        def test() -> Value:
            self._run(loop.test)
            leaving.extend([self._by_first, self._by_any])
            return self._thread.value(loop.condition)

        with self._branching(True), self._builder.repeat_while(test):
            self._trip(loop.body)
        self._by_first, self._by_any = leaving

    def _trip(self, body: list[Statement]) -> None:
        self._run(body)
        self._barrier()

    @contextmanager
    def _branching(self, depends_on_point: bool) -> Iterator[None]:
        before = self._may_diverge
        self._may_diverge = before or (depends_on_point and self._team.per_group > 1)
        yield
        self._may_diverge = before
