"""What a schedule may do with a combiner or a comparator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fusewright.ir.graph.combiners import neutral
from fusewright.ir.graph.dtypes import DType
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.builder import Builder, build_block
from fusewright.ir.kernel.cloning import inline
from fusewright.ir.kernel.ir import Block, Value


def plain_combiner(opcode: str, dtype: DType) -> Block:
    block = build_block([dtype, dtype], lambda builder, params: [builder.op(opcode, dtype, *params)])
    return replace(block, opcodes=(opcode,))


def moving(dtype: DType) -> Block:
    return replace(build_block([dtype] * 4, lambda _, params: [params[2], params[0]]), moves=True)


def plain_opcode(combiner: Block) -> str | None:
    """The op, if the combiner is just that commutative op on one pair of values."""
    return combiner.opcodes[0] if len(combiner.opcodes) == 1 else None


def identity(opcode: str, dtype: DType) -> ir.Const:
    return ir.const(dtype, neutral(opcode, dtype))


class Regrouping(NamedTuple):
    """How to reduce interleaved parts of a sequence on their own, and then combine them."""

    combiner: Block  # for the parts' results
    neutral: Value | None  # None if the initial values may be repeated

    def start(self, inits: Sequence[Value]) -> list[Value]:
        return [self.neutral] if self.neutral else list(inits)


def regrouping(combiner: Block) -> Regrouping | None:
    if opcode := plain_opcode(combiner):
        return Regrouping(combiner, identity(opcode, combiner.results[0].dtype))
    return Regrouping(combiner.order_free, None) if combiner.order_free else None


def in_order(loop: ir.Map, reduction: ir.Reduction) -> Block:
    """The combiner for whatever takes the loop's terms, or some of them, in their order."""
    combiner, start, position = reduction.combiner, reduction.inits[-1], reduction.values[-1]
    if not (combiner.ascending and isinstance(start, ir.Const) and isinstance(position, ir.IndexValue)):
        return combiner
    index, is_bound = position.index, any(isinstance(s, ir.Bind) and s.var in position.index.vars for s in loop.body)
    counts = len(loop.axes) == 1 and index.stride(loop.axes[0]) == 1 and not is_bound
    fits = start.number <= index.lo and index.hi < 1 << start.dtype.bits - 1
    return combiner.ascending if counts and fits else combiner


def sort_key(comparator: Block) -> tuple[Block, bool] | None:
    """If the comparator is key(a) < key(b) or the reverse: the key, and whether the order is descending."""
    (result,) = comparator.results
    if not isinstance(result, ir.Op) or result.opcode != "less":
        return None
    count = len(comparator.params) // 2
    first, second = comparator.params[:count], comparator.params[count:]
    sides = Block(comparator.params, comparator.body, result.args)
    builder = Builder()
    key, other = inline(builder, sides, [*first, *first])
    if key is not other:
        return None
    second_key = inline(builder, sides, [*second, *second])[0]
    given = inline(builder, sides, comparator.params)
    if given not in ([key, second_key], [second_key, key]):
        return None
    one_side = Block(comparator.params, comparator.body, result.args[:1])
    block = build_block([param.dtype for param in first], lambda inner, params: inline(inner, one_side, params * 2))
    return block, given[0] is not key
