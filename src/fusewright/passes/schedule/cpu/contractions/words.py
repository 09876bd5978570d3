"""Sums of narrow products take a word of neighbouring terms at a time, as pmaddwd, VNNI, SDOT and vdpbf16ps do.

The last of these takes subnormals for zeros, and has its own way to choose between two NaNs. So a tile uses it only
while all the words that were packed for its sums are moderate.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from fusewright.ir.graph.dtypes import F32, S32, DType
from fusewright.ir.indexing import Index, constant
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import extent, walk
from fusewright.ir.kernel.builder import build_block
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.contraction import Contraction, find_contraction
from fusewright.ir.kernel.ir import Buffer, Statement, Value
from fusewright.ir.kernel.scalar import Scalar
from fusewright.ir.targets import CpuTarget, word_order
from fusewright.passes.cost import contractions as cost
from fusewright.passes.schedule.cpu.scheduler import Scheduler
from fusewright.passes.schedule.cpu.transposes import moved_back
from fusewright.passes.schedule.dims import ceil_div, dims_of
from fusewright.passes.schedule.serial import fold

# The bits of 2^-56. Any bf16 from there on is a multiple of 2^-63, so sums of their products are normal, or zero.
_LEAST_MODERATE = 127 - 56 << 7
_LEAST_NAN = 0x7F81
_BOTH_HALVES = 0x10001
_WIDENINGS = {S32: "convert", F32: "widen"}


class Runs(NamedTuple):
    """Stretches of a buffer that start `pitch` apart: `limit` of them, or `most` if that is fewer."""

    most: int
    limit: Index
    pitch: int
    length: int


def any_immoderate(scheduler: Scheduler, pairs: Buffer, runs: Runs) -> Value:
    """Is any bf16 there a NaN, or less than moderate and not zero?"""
    builder, width = scheduler.builder, min(runs.length, scheduler.target.vector_bytes)
    none, found = ir.const(S32, 0), list[Value]()

    def scan(loop: ir.Map) -> None:
        def in_vector(first: Index, step: Index, flags: list[Value]) -> list[Value]:
            index = first + moved_back(builder, step * width, width, runs.length) + loop.axes[0].index
            sizes = Scalar(builder, builder.load(pairs, index)) & 0x7FFF * _BOTH_HALVES
            is_positive, is_moderate, is_nan = (
                sizes + (0x8000 - least) * _BOTH_HALVES for least in (1, _LEAST_MODERATE, _LEAST_NAN)
            )
            return [(Scalar(builder, flags[0]) | is_positive & ~is_moderate | is_nan).value]

        def in_run(run: Index, flags: list[Value]) -> list[Value]:
            return fold(builder, ceil_div(runs.length, width), flags, functools.partial(in_vector, run * runs.pitch), 1)

        either = build_block([S32, S32], lambda inner, params: [inner.op("or", S32, *params)])
        found.extend(builder.reduce(loop, [none], fold(builder, runs.most, [none], in_run, 1, runs.limit), either))

    scheduler.in_lanes(width, scan)
    return (Scalar(builder, *found) & ~(0x7FFF * _BOTH_HALVES)).not_equal(0).value


def multiply_by_words(body: list[Statement], target: CpuTarget) -> list[Statement]:
    loops = (statement for statement in walk(body) if isinstance(statement, ir.Map) and not statement.reductions)
    plans = {found.inner: plan for found in map(find_contraction, loops) if found and (plan := _plan(found, target))}
    return _Rewriter(plans).run(body) if plans else body


_Plan = Sequence[tuple[Value, DType]]  # the factors in the instruction's order, each with the type that it takes


def _plan(found: Contraction, target: CpuTarget) -> _Plan | None:
    dtype = found.total.dtype
    widened = [x for x in found.product.args if isinstance(x, ir.Op) and x.opcode == _WIDENINGS.get(dtype)]
    factors = [x.args[0] for x in widened]
    narrow = [x.detail if dtype.is_float else x.args[0].dtype for x in widened]  # a narrow float is held as its code
    sizes = extent(found.rows), extent(found.columns), found.depth, extent(found.axes) * found.depth
    if len(narrow) < 2 or not cost.takes_words(dtype, *sizes):
        return None
    *outer, last = dims_of(found.inner)
    for types in target.word_products:
        count = S32.bits // types[0].bits
        if (order := word_order(types, narrow)) and not (outer and last.extent % count):
            return list(zip(factors[::order], types))
    return None


def _word(parts: Sequence[Scalar]) -> Value:
    bits = S32.bits // len(parts)
    placed = ((part.convert(S32) & (1 << bits) - 1) << number * bits for number, part in enumerate(parts))
    return functools.reduce(operator.or_, placed).value


class _Rewriter(Cloner):
    def __init__(self, plans: dict[ir.Map, _Plan]) -> None:
        super().__init__()
        self._plans = plans

    def map(self, old: ir.Map) -> None:
        """The initial value, and the terms that fill no word, are added afterwards."""
        if old not in self._plans:
            super().map(old)
            return
        builder, (reduction,), (factors, types) = self.builder, old.reductions, zip(*self._plans[old])
        *outer, last = dims_of(old)
        count = S32.bits // types[0].bits

        def term(number: Index, wanted: Sequence[Value]) -> list[Scalar]:
            self.variables.update(last.at(number))
            self.run(old.body)
            return [Scalar(builder, value) for value in self.each(wanted)]

        dtype = reduction.results[0].dtype
        zero = ir.const(dtype, -0.0 if dtype.is_float else 0)
        axes = [*(ir.axis(dim.extent) for dim in outer), ir.axis(last.extent // count)]
        for dim, axis in zip(outer, axes):
            self.variables.update(dim.at(axis.index))
        with builder.map(axes) as loop:
            terms = [term(axes[-1].index * count + n, factors) for n in range(count)]
            product = builder.op("multiply_add_words", dtype, *map(_word, zip(*terms)), zero, detail=types)
            (result,) = builder.reduce(loop, [zero], [product], reduction.combiner)
        total = Scalar(builder, result) + Scalar(builder, self.value(reduction.inits[0]))
        for number in range(last.extent - last.extent % count, last.extent):
            total += term(constant(number), reduction.values)[0]
        self.values[reduction.results[0]] = total.value
