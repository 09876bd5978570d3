"""Sums of products of narrow integers take a word of neighbouring terms at a time, as pmaddwd, VNNI and SDOT do."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from fusewright.ir.graph.dtypes import S32, DType
from fusewright.ir.indexing import Index, constant
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import extent, walk
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.contraction import Contraction, find_contraction
from fusewright.ir.kernel.ir import Statement, Value
from fusewright.ir.kernel.scalar import Scalar
from fusewright.ir.targets import CpuTarget, word_order
from fusewright.passes.cost import contractions as cost
from fusewright.passes.schedule.dims import dims_of


def multiply_by_words(body: list[Statement], target: CpuTarget) -> list[Statement]:
    loops = (statement for statement in walk(body) if isinstance(statement, ir.Map) and not statement.reductions)
    plans = {found.inner: plan for found in map(find_contraction, loops) if found and (plan := _plan(found, target))}
    return _Rewriter(plans).run(body) if plans else body


_Plan = Sequence[tuple[Value, DType]]  # the factors in the instruction's order, each with the type that it takes


def _plan(found: Contraction, target: CpuTarget) -> _Plan | None:
    factors = found.product.args
    narrow = [x.args[0].dtype for x in factors if isinstance(x, ir.Op) and x.opcode == "convert"]
    if (
        len(narrow) < 2
        or found.total.dtype is not S32
        or not cost.takes_words(extent(found.rows), extent(found.columns), found.depth)
    ):
        return None
    *outer, last = dims_of(found.inner)
    for types in target.word_products:
        count = S32.bits // types[0].bits
        if (order := word_order(types, narrow)) and not (outer and last.extent % count):
            return list(zip(factors[::order], types))
    return None


class _Rewriter(Cloner):
    def __init__(self, plans: dict[ir.Map, _Plan]) -> None:
        super().__init__()
        self._plans = plans

    def map(self, old: ir.Map) -> None:
        """The terms that fill no word join the initial value."""
        if old not in self._plans:
            super().map(old)
            return
        builder, (reduction,), (factors, types) = self.builder, old.reductions, zip(*self._plans[old])
        *outer, last = dims_of(old)
        bits = types[0].bits
        count = S32.bits // bits

        def term(number: Index, wanted: Sequence[Value]) -> list[Scalar]:
            self.variables.update(last.at(number))
            self.run(old.body)
            return [Scalar(builder, value) for value in self.each(wanted)]

        init = Scalar(builder, self.value(reduction.inits[0]))
        for number in range(last.extent - last.extent % count, last.extent):
            init += term(constant(number), reduction.values)[0]
        axes = [*(ir.axis(dim.extent) for dim in outer), ir.axis(last.extent // count)]
        for dim, axis in zip(outer, axes):
            self.variables.update(dim.at(axis.index))
        with builder.map(axes) as loop:
            terms = [term(axes[-1].index * count + n, factors) for n in range(count)]
            first, second = (
                functools.reduce(operator.or_, ((x & (1 << bits) - 1) << n * bits for n, x in enumerate(parts)))
                for parts in zip(*terms)
            )
            product = first.op("multiply_add_words", second, 0, detail=types)
            (self.values[reduction.results[0]],) = builder.reduce(
                loop, [init.value], [product.value], reduction.combiner
            )
