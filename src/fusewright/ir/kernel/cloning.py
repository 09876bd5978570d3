"""Writes statements again through a builder, with values, variables and buffers replaced. Every pass does this."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fusewright.ir.indexing import ZERO, Index, Var, constant
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.ir import Block, Buffer, Statement, Value


class Cloner:
    def __init__(self, builder: Builder | None = None) -> None:
        self.builder = builder or Builder()
        self.values: dict[Value, Value] = {}
        self.variables: dict[Var, Index] = {}
        self.buffers: dict[Buffer, tuple[Buffer, Index]] = {}  # the new buffer, and where it starts in the old one

    def value(self, old: Value) -> Value:
        return self.values.get(old, old)

    def each(self, old: Iterable[Value]) -> list[Value]:
        values = self.values
        return [values.get(value, value) for value in old]

    def index(self, old: Index) -> Index:
        return old.substitute(self.variables)

    def address(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        new, start = self.buffers.get(buffer, (buffer, ZERO))
        index = index.substitute(self.variables)
        return new, index if start is ZERO else index - start

    def fresh(self, axes: Iterable[Var]) -> list[Var]:
        """New axes to stand for these."""
        new = []
        for axis in axes:
            new.append(ir.axis(axis.extent))
            self.variables[axis] = new[-1].index
        return new

    def renew(self, buffers: Iterable[Buffer]) -> None:
        """From here on, new buffers stand for these."""
        self.buffers.update({old: (Buffer(old.dtype, old.size, old.name), ZERO) for old in buffers})

    def run(self, statements: Iterable[Statement]) -> list[Statement]:
        """Clone the statements at the builder's current place, and return all that the builder has."""
        builder, values = self.builder, self.values
        for old in statements:
            if type(old) is ir.Op:
                args = tuple(map(values.get, old.args, old.args))
                values[old] = builder.apply(old.opcode, old.dtype, args, old.detail)
            elif type(old) is ir.Load:
                buffer, index = self.address(old.buffer, old.index)
                values[old] = builder.load(buffer, index, old.guarded)
            elif type(old) is ir.Store:
                buffer, index = self.address(old.buffer, old.index)
                builder.store(buffer, index, self.value(old.value))
            else:
                self._run_other(old)
        return builder.body

    def _run_other(self, old: Statement) -> None:
        builder = self.builder
        match old:
            case ir.Map():
                self.map(old)
            case ir.IndexValue():
                self.values[old] = builder.index_value(self.index(old.index), old.dtype)
            case ir.Within():
                self.values[old] = builder.within(self.index(old.index), old.extent)
            case ir.Bind():
                self.variables[old.var] = builder.bind(self.value(old.value), old.var.lo, old.var.hi)
            case ir.For():
                self._for(old)
            case ir.If():
                condition = self.value(old.condition)
                if not isinstance(condition, ir.Const):
                    with builder.when(condition):
                        self.run(old.body)
                elif condition.bits:
                    self.run(old.body)
            case ir.While():
                with builder.repeat_while(lambda: self._test(old), old.may_not_end, old.trips):
                    self.trip(old)
            case ir.Accumulate():
                buffers, indices = zip(*map(self.address, old.buffers, old.indices))
                self.accumulate(buffers, indices, self.each(old.values), old.combiner)
            case ir.Call():
                stretches = (ir.Stretch(*self.address(buffer, at), length) for buffer, at, length in old.stretches)
                builder.call(old.routine, old.trips, stretches, map(self.index, old.numbers))
            case ir.Shuffle():
                self.values[old] = builder.shuffle(self.value(old.value), old.distance)
            case ir.Pick(args=(first, second)):
                self.values[old] = builder.pick(self.value(first), self.value(second), old.lanes)
            case ir.Prefetch():
                builder.prefetch(*self.address(old.buffer, old.index))
            case ir.MultiplyMatrices():
                rows, columns = (x._replace(starts=tuple(map(self.index, x.starts))) for x in (old.rows, old.columns))
                builder.on_matrices(replace(old, rows=rows, columns=columns))
            case ir.StoreMatrix():
                builder.on_matrices(replace(old, start=self.index(old.start)))
            case ir.Barrier():
                builder.barrier()
            case ir.Sort():
                self.sort([self.address(buffer, ZERO)[0] for buffer in old.buffers], old.comparator, old.keep)

    def map(self, old: ir.Map) -> None:
        self.map_over(old, self.fresh(old.axes))

    def trip(self, old: ir.While) -> None:
        self.run(old.body)

    def accumulate(
        self, buffers: Sequence[Buffer], indices: Sequence[Index], values: Sequence[Value], combiner: Block
    ) -> None:
        self.builder.accumulate(buffers, indices, values, combiner)

    def sort(self, buffers: Sequence[Buffer], comparator: Block, keep: int) -> None:
        self.builder.sort(buffers, comparator, keep)

    def map_over(self, old: ir.Map, axes: Sequence[Var]) -> None:
        """Clone a `Map` whose old axes have been set in terms of these new ones. With none, it runs once."""
        if not axes:
            self.unroll(old, [])
            return
        with self.builder.map(axes, old.binding) as new:
            self.run(old.body)
            self.add_reductions(old, new)

    def add_reductions(self, old: ir.Map, new: ir.Map) -> None:
        for reduction in old.reductions:
            self.values.update(zip(reduction.results, self.reduction(reduction, new)))

    def reduction(self, old: ir.Reduction, loop: ir.Map) -> Iterable[Value]:
        return self.builder.reduce(loop, self.each(old.inits), self.each(old.values), old.combiner)

    def unroll(self, old: ir.Map, axes: Sequence[Var]) -> None:
        """Write the body once for each point of these axes; any others have been set."""
        totals = [self.each(reduction.inits) for reduction in old.reductions]
        for point in itertools.product(*(range(axis.extent) for axis in axes)):
            self.variables.update(zip(axes, map(constant, point)))
            self.run(old.body)
            totals = [
                inline(self.builder, reduction.combiner, [*total, *self.each(reduction.values)])
                for reduction, total in zip(old.reductions, totals)
            ]
        for reduction, total in zip(old.reductions, totals):
            self.values.update(zip(reduction.results, total))

    def _for(self, old: ir.For) -> None:
        inits = self.each(carry.init for carry in old.carries)
        limit = old.limit and self.index(old.limit)
        with self.builder.loop(self.fresh([old.axis])[0], inits, limit, old.through_memory, old.usual_trips) as new:
            self.values.update((before.current, after.current) for before, after in zip(old.carries, new.carries))
            self.run(old.body)
            for before, after in zip(old.carries, new.carries):
                after.next = self.value(before.next)
                self.values[before.result] = after.result

    def _test(self, old: ir.While) -> Value:
        self.run(old.test)
        return self.value(old.condition)


def inline(builder: Builder, block: Block, args: Sequence[Value]) -> list[Value]:
    cloner = Cloner(builder)
    cloner.values.update(zip(block.params, args))
    cloner.run(block.body)
    return cloner.each(block.results)


def rebind(statements: Iterable[Statement], buffers: Mapping[Buffer, Buffer]) -> list[Statement]:
    cloner = Cloner()
    cloner.buffers = {old: (new, ZERO) for old, new in buffers.items()}
    return cloner.run(statements)
