"""Classifies combiners and comparators. Any of them works; one that is known allows a quicker schedule."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from fusewright.ir.graph.dtypes import PRED, DType
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.builder import Builder, build_block
from fusewright.ir.kernel.cloning import inline
from fusewright.ir.kernel.ir import Block, Value

_COMMUTATIVE = frozenset({"add", "multiply", "minimum", "maximum", "and", "or", "xor"})


def plain_combiner(opcode: str, dtype: DType) -> Block:
    return build_block([dtype, dtype], lambda builder, params: [builder.op(opcode, dtype, *params)])


def plain_opcode(combiner: Block) -> str | None:
    """The op, if the combiner is just that commutative op on one pair of values."""
    opcodes = part_opcodes(combiner)
    return opcodes[0] if opcodes and len(opcodes) == 1 else None


def part_opcodes(combiner: Block) -> list[str] | None:
    """The ops, if each result is a commutative op on its own pair of values."""
    opcodes = []
    for n, result in enumerate(combiner.results):
        pair = set(combiner.params[n :: len(combiner.results)])
        if not isinstance(result, ir.Op) or result.opcode not in _COMMUTATIVE or set(result.args) != pair:
            return None
        opcodes.append(result.opcode)
    return opcodes


def identity(opcode: str, dtype: DType) -> ir.Const:
    if dtype.is_float:
        lowest, highest = -math.inf, math.inf
    else:
        lowest = -(1 << dtype.bits - 1) if dtype.is_signed else 0
        highest = lowest + (1 << dtype.bits) - 1
    neutral = {"add": -0.0, "multiply": 1, "minimum": highest, "maximum": lowest, "and": -1, "or": 0, "xor": 0}
    return ir.const(dtype, neutral[opcode])


@dataclass(frozen=True)
class Regrouping:
    """How to reduce interleaved parts of a sequence on their own, and then combine them."""

    combiner: Block  # for the parts' results
    neutral: Value | None  # None if the initial values may be repeated

    def start(self, inits: Sequence[Value]) -> list[Value]:
        return [self.neutral] if self.neutral else list(inits)


@functools.lru_cache(maxsize=256)
def regrouping(combiner: Block) -> Regrouping | None:
    if opcode := plain_opcode(combiner):
        return Regrouping(combiner, identity(opcode, combiner.results[0].dtype))
    return Regrouping(_order_free_arg_extremum(combiner), None) if _is_arg_extremum(combiner) else None


def _is_arg_extremum(combiner: Block) -> bool:
    """Is it JAX's argmin or argmax: the best value, the lowest position among equals, and the first NaN?"""
    if len(combiner.results) != 2:
        return False
    builder = Builder()
    a, a_at, b, b_at = combiner.params
    given = inline(builder, combiner, combiner.params)

    def test(opcode: str, *args: Value) -> Value:
        return builder.op(opcode, PRED, *args)

    tie = test("and", test("equal", a, b), test("less", a_at, b_at))
    for better in (test("less", a, b), test("less", b, a)):
        keep = test("or", better, test("not_equal", a, a))
        value = builder.op("select", a.dtype, keep, a, b)
        if given == [value, builder.op("select", a_at.dtype, test("or", keep, tie), a_at, b_at)]:
            return True
    return False


def _order_free_arg_extremum(combiner: Block) -> Block:
    """An argmin or argmax whose answer among NaNs does not depend on the order either: the lowest position."""

    def write(builder: Builder, params: tuple[Value, ...]) -> list[Value]:
        a, a_at, b, b_at = params
        value, position = inline(builder, combiner, params)
        both = builder.op("and", PRED, *(builder.op("not_equal", PRED, x, x) for x in (a, b)))
        lowest = builder.op("minimum", a_at.dtype, a_at, b_at)
        return [value, builder.op("select", a_at.dtype, both, lowest, position)]

    return build_block([param.dtype for param in combiner.params], write)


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
