"""Writes a scatter as loads and stores in order, and shares a large one among tasks in one of three ways.

Rows or columns of a batch are apart already. Otherwise each task takes a part of the updates into totals of its own,
if those are small beside its work. Failing that, each owns some rows of the target, and picks out its own updates.
Floats are cut into parts by shape alone, and owners keep the order, so the number of threads changes no bit.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from fusewright.ir.graph.dtypes import PRED, S32, unsigned
from fusewright.ir.graph.tensors import index_type
from fusewright.ir.indexing import ZERO, Index, Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import extent, flat, is_pure, walk, work
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Block, Buffer, Statement, Value
from fusewright.ir.kernel.pruning import prune
from fusewright.ir.kernel.scalar import Scalar
from fusewright.passes.cost import cpu as cost
from fusewright.passes.schedule.dims import ceil_div
from fusewright.passes.schedule.scatters import (
    RUN,
    Aside,
    Partials,
    Scatter,
    find_scatter,
    updated_elements,
    with_updates,
)
from fusewright.passes.schedule.serial import Serial, fold, update_in_turn


def write_updates(body: list[Statement], params: Sequence[Buffer], threads: int | None) -> list[Statement]:
    """Afterwards nothing accumulates. With no `threads`, nothing is done for the sake of tasks."""
    return prune(_Writer(body, threads).run(body), params)


@dataclass(frozen=True)
class _Owners:
    """Tasks that take turns to own so many `neighbours` among the values of `row`."""

    task: Var
    neighbours: int
    row: Value

    def only_own(self, body: list[Statement]) -> list[Statement]:
        """A body that ends by testing its update, with the row's owner as part of that test."""
        *first, update = body
        assert isinstance(update, ir.If)
        builder = Builder()
        number = Scalar(builder, self.row).bitcast(unsigned(self.row.dtype.bits))
        number = number.op("divide", self.neighbours).op("remainder", self.task.extent)
        is_own = number.equal(Scalar(builder, builder.index_value(self.task.index, number.dtype)))
        condition = builder.op("and", PRED, update.condition, is_own.value)
        return [*first, *builder.body, ir.If(condition, update.body)]


class _Writer(Cloner):
    def __init__(self, outermost: list[Statement], threads: int | None) -> None:
        super().__init__()
        self._outermost, self._threads = [*outermost], threads
        self._in_order = Serial(self.builder, through_memory=True)

    def accumulate(
        self, buffers: Sequence[Buffer], indices: Sequence[Index], values: Sequence[Value], combiner: Block
    ) -> None:
        update_in_turn(self.builder, buffers, indices, values, combiner)

    def map(self, old: ir.Map) -> None:
        if not (scatter := find_scatter(old)):
            super().map(old)
            return
        is_crowded = old in self._outermost and cost.takes_turns(scatter.count, scatter.target_elements)
        if is_crowded and _is_plain(scatter) and self._lone_update(scatter):
            self._taking_turns(scatter)
        else:
            self._scatter(scatter)

    def _taking_turns(self, scatter: Scatter) -> None:
        """Neighbouring updates of a few elements would often wait for each other, so they go to different copies."""
        partials, cloner = Partials(scatter, cost.TURNS), Cloner()
        with self.builder.map([turn := ir.axis(cost.TURNS)]):
            partials.clear(self.builder, turn.index)
        with cloner.builder.map(cloner.fresh(scatter.loop.axes)) as loop:
            cloner.buffers = partials.of(cloner.index(flat(scatter.meeting)) % cost.TURNS)
            cloner.run(scatter.loop.body)
        self._outermost.append(loop)
        self.run(cloner.builder.body[:-1])
        self._scatter(Scatter(loop, slice(len(scatter.leading), len(loop.axes) - len(scatter.trailing))))
        partials.add_up(self.builder)

    def _scatter(self, scatter: Scatter) -> None:
        old, parts, owners = scatter.loop, 1, None
        if self._threads and old in self._outermost and work([old]) >= cost.LARGE_WORK and scatter.count > RUN:
            whole = Scatter(old, slice(0, len(old.axes) - len(scatter.trailing)))
            if (offered := _parts(whole, self._threads)) > extent(scatter.leading):
                scatter, parts = whole, offered
            elif scatter.trailing and not scatter.leading:
                scatter = _in_strips(scatter, self._threads)
            elif not scatter.leading:
                owners = _owners(scatter, self._threads)
        aside = Aside(scatter) if scatter.drifts(ceil_div(scatter.count, parts)) else None
        if parts > 1:
            self._in_parts(scatter, aside, parts)
        else:
            axes = self.fresh([owners.task] if owners else scatter.leading)
            with self.builder.map(axes) if axes else nullcontext():
                self._whole(scatter, aside, owners)
        if aside:
            later = aside.put_back()
            self._outermost += later if old in self._outermost else ()
            self.run(later)

    def _whole(self, scatter: Scatter, aside: Aside | None, owners: _Owners | None) -> None:
        if aside or owners or self._lone_update(scatter):
            with self._in_order.counting(ceil_div(scatter.count, RUN)) as run:
                self._run(scatter, aside, run, owners)
        else:
            with self._in_order.over([axis.extent for axis in scatter.meeting]) as position:
                self.variables.update(zip(scatter.meeting, position))
                self._point(scatter, scatter.loop.body)

    def _point(self, scatter: Scatter, body: list[Statement]) -> None:
        self.run([ir.Map(scatter.trailing, body)] if scatter.trailing else body)

    def _in_parts(self, scatter: Scatter, aside: Aside | None, parts: int) -> None:
        builder, runs = self.builder, ceil_div(scatter.count, RUN)
        each = ceil_div(runs, parts)
        parts = ceil_div(runs, each)
        partials = Partials(scatter, parts, lambda target: cost.padded(target.size, target.dtype.itemsize))
        with builder.map([part := ir.axis(parts)]):
            partials.clear(builder, part.index)
            self.buffers = partials.of(part.index)
            with self._in_order.counting(each, runs - part.index * each) as run:
                self._run(scatter, aside, part.index * each + run)
            self.buffers = {}
        partials.add_up(builder)

    def _run(self, scatter: Scatter, aside: Aside | None, run: Index, owners: _Owners | None = None) -> None:
        body = owners.only_own(scatter.loop.body) if owners else scatter.loop.body
        if owners:
            self._own_updates(scatter, body, run)
        elif update := self._lone_update(scatter):
            self._prepared_updates(scatter, update, run)
        else:
            with self._in_order.counting(RUN, scatter.count - run * RUN) as step:
                self.variables.update(scatter.at(run * RUN + step))
                self._point(scatter, body)
        if aside:
            aside.go_to_picked(self, run)
            self._point(scatter, with_updates(body, aside.moves))

    def _lone_update(self, scatter: Scatter) -> ir.Accumulate | None:
        """If many points each update one element, and do nothing else."""
        pays = cost.prepares_updates(extent(scatter.loop.axes), scatter.loop not in self._outermost)
        if scatter.trailing or scatter.count < RUN or not pays:
            return None
        update, *others = (s for s in walk(scatter.loop.body) if not is_pure(s) and not isinstance(s, ir.If))
        return update if not others and isinstance(update, ir.Accumulate) and len(update.buffers) == 1 else None

    def _ahead(
        self, scatter: Scatter, run: Index, statements: list[Statement], wanted: list[Value]
    ) -> tuple[Index, list[Buffer]]:
        """Compute values for a whole run in vectors, and say where it starts: early, if it is the last and short."""
        builder, first = self.builder, run * RUN
        if first.hi > (last := scatter.count - RUN):
            start = Scalar(builder, builder.index_value(first, index_type(first.hi))).op("minimum", last)
            first = builder.bind(start.value, 0, last)
        rows = [Buffer(value.dtype, RUN, "ahead") for value in wanted]
        with builder.map([step := ir.axis(RUN)]):
            self.variables.update(scatter.at(first + step.index))
            self.run(statements)
            for row, value in zip(rows, self.each(wanted)):
                builder.store(row, step.index, value)
        return first, rows

    def _prepared_updates(self, scatter: Scatter, update: ir.Accumulate, run: Index) -> None:
        """Only the update itself has to go one at a time. One that is dropped, or is done, has the place -1.

        Neighbours often meet, as sorted indices do. So where order is free, a few stretches of the run take turns.
        """
        builder, template, (target,) = self.builder, Builder(), update.buffers
        inside = walk(scatter.loop.body)
        tests = [statement.condition for statement in inside if isinstance(statement, ir.If)]
        if scatter.count % RUN:
            tests.append(template.within(flat(scatter.meeting) - run * RUN, RUN))
        place = Scalar(template, template.index_value(update.indices[0], index_type(target.size)))
        for test in tests:
            place = Scalar(template, test).select(place, -1)
        loads = [x for x in update.values if isinstance(x, ir.Load) and x.index.terms == flat(scatter.meeting).terms]
        computed = [x for x in update.values if not isinstance(x, ir.Const) and x not in loads]
        statements = [*filter(is_pure, inside), *template.body]
        first, (places, *terms) = self._ahead(scatter, run, statements, [place.value, *computed])
        length = RUN // cost.TURNS if update.combiner.opcodes else RUN
        with self._in_order.counting(length) as number:
            for step in (number + start for start in range(0, RUN, length)):
                place = Scalar(builder, builder.load(places, step))
                with builder.when((place >= 0).value):
                    self.variables.update(scatter.at(first + step))
                    self.run(loads)
                    self.values.update((value, builder.load(term, step)) for value, term in zip(computed, terms))
                    buffer, start = self.address(target, ZERO)
                    index = start + builder.bind(place.value, 0, target.size - 1)
                    self.accumulate([buffer], [index], self.each(update.values), update.combiner)

    def _own_updates(self, scatter: Scatter, body: list[Statement], run: Index) -> None:
        """They are listed first, with no branch, which would be mispredicted."""
        builder, own = self.builder, Buffer(S32, RUN, "own")
        *first, test = body
        assert isinstance(test, ir.If)
        flag = ir.Op("convert", S32, (test.condition,))
        start, (flags,) = self._ahead(scatter, run, [*first, flag], [flag])

        def add_to_list(step: Index, state: list[Value]) -> list[Value]:
            builder.store(own, builder.bind(state[0], 0, RUN - 1), builder.index_value(step, S32))
            return [builder.op("add", S32, state[0], builder.load(flags, run * RUN - start + step))]

        (count,) = fold(builder, RUN, [ir.const(S32, 0)], add_to_list, 1, scatter.count - run * RUN, True)
        has_some = (Scalar(builder, count) > 0).value
        with builder.when(has_some), self._in_order.counting(RUN, builder.bind(count, 1, RUN)) as number:
            self.variables.update(scatter.at(run * RUN + builder.bind(builder.load(own, number), 0, RUN - 1)))
            self.run([*first, *test.body])


def _is_plain(scatter: Scatter) -> bool:
    return all(update.combiner.opcodes for update in scatter.updates)


def _parts(scatter: Scatter, threads: int) -> int:
    if not _is_plain(scatter):
        return 1
    elements = updated_elements(scatter.loop.body) * extent(scatter.trailing)
    parts = cost.scatter_parts(scatter.count, elements, scatter.target_elements)
    has_floats = any(x.dtype.is_float for update in scatter.updates for x in update.buffers)
    return parts if has_floats else min(parts, threads)


def _in_strips(scatter: Scatter, threads: int) -> Scatter:
    """Columns that each have indices of their own are apart too."""
    columns, *rest = scatter.trailing
    if (count := cost.strips(columns.extent, threads)) == 1:
        return scatter
    strip, column, cloner = ir.axis(count), ir.axis(columns.extent // count), Cloner()
    cloner.variables[columns] = flat([strip, column])
    axes = (strip, *scatter.meeting, column, *rest)
    return Scatter(ir.Map(axes, cloner.run(scatter.loop.body)), slice(1, 1 + len(scatter.meeting)))


def _owners(scatter: Scatter, threads: int) -> _Owners | None:
    """It takes a number, known before an update's test, that is equal in any two updates that meet."""
    *first, test = scatter.loop.body
    if not isinstance(test, ir.If) or not all(map(is_pure, first)):
        return None
    indices = [index for update in scatter.updates for index in update.indices]
    rows = (s for s in test.body if isinstance(s, ir.Bind) and s.value not in test.body)
    if not (row := next((s for s in rows if all(_is_digit(s.var, index) for index in indices)), None)):
        return None
    row_bytes = updated_elements(test.body) * scatter.updates[0].buffers[0].dtype.itemsize
    neighbours = cost.owned_rows(row.var.extent, row_bytes, threads)
    return _Owners(ir.axis(min(threads, row.var.extent)), neighbours, row.value) if neighbours else None


def _is_digit(var: Var, index: Index) -> bool:
    stride = index.stride(var)
    return bool(stride and stride > 0 and index // stride % var.extent == var.index)
