"""Combiners and comparators as blocks, which say what is known of them in terms of a kernel's values."""

from __future__ import annotations

from dataclasses import replace

from fusewright.ir.graph.combiners import arg_extremum, part_opcodes
from fusewright.ir.graph.dtypes import PRED, DType
from fusewright.ir.graph.instructions import Computation
from fusewright.ir.kernel.builder import Builder, build_block
from fusewright.ir.kernel.cloning import inline
from fusewright.ir.kernel.ir import Block, Value
from fusewright.ir.kernel.scalar import Scalar
from fusewright.passes.lower.elements import parts, scalar_function
from fusewright.passes.lower.elementwise import apply, storage
from fusewright.passes.lower.elementwise.comparison import compare
from fusewright.passes.lower.elementwise.elements import is_narrow
from fusewright.passes.lower.elementwise.integers import PRED_OPS


def lower_combiner(combiner: Computation) -> Block:
    block = scalar_function(combiner)
    dtypes = [parameter.shape.dtype for parameter in combiner.parameters]
    if opcodes := part_opcodes(combiner):
        return _with_opcodes(block, [_core_opcodes(*pair) for pair in zip(opcodes, dtypes)])
    if direction := arg_extremum(combiner):
        block.ascending = _first_of_equals(block, direction, dtypes[0])
        block.order_free = _lowest_among_nans(block, *dtypes[:2])
    return block


def lower_comparator(comparator: Computation) -> Block:
    """HLO pairs its parameters up; a kernel's takes all of one side first."""
    count = len(comparator.parameters)
    return scalar_function(comparator, order=[*range(0, count, 2), *range(1, count, 2)])


def lower_sum(dtype: DType) -> Block:
    """The combiner of a dot in this type."""
    block = build_block(
        [storage(dtype)] * 2, lambda b, pair: apply(b, "add", {}, [dtype] * 2, dtype, [pair[:1], pair[1:]])
    )
    return _with_opcodes(block, [_core_opcodes("add", dtype)])


def _core_opcodes(opcode: str, dtype: DType) -> list[str]:
    """What a commutative op does to each stored part of an element, or nothing if that is no core op."""
    if is_narrow(dtype) or (dtype.is_complex and opcode != "add"):
        return []
    return [PRED_OPS[opcode] if dtype is PRED else opcode] * parts(dtype)


def _with_opcodes(block: Block, each: list[list[str]]) -> Block:
    return replace(block, opcodes=tuple(opcode for opcodes in each for opcode in opcodes)) if all(each) else block


def _first_of_equals(arg_extremum: Block, direction: str, dtype: DType) -> Block:
    def write(builder: Builder, params: tuple[Value, ...]) -> list[Value]:
        a, a_at, b, b_at = (Scalar(builder, param) for param in params)
        keep = compare((a,), (b,), dtype, f"{direction[0]}E") | compare((a,), (a,), dtype, "NE")
        return [keep.select(a, b).value, keep.select(a_at, b_at).value]

    return build_block([param.dtype for param in arg_extremum.params], write)


def _lowest_among_nans(arg_extremum: Block, dtype: DType, position_type: DType) -> Block:
    """An argmin or argmax keeps the first NaN that it meets, which out of order need not be the first of all."""

    def write(builder: Builder, params: tuple[Value, ...]) -> list[Value]:
        a, a_at, b, b_at = params
        value, position = inline(builder, arg_extremum, params)
        nans = (apply(builder, "compare", {"direction": "NE"}, [dtype] * 2, PRED, [(x,), (x,)])[0] for x in (a, b))
        both = builder.op("and", PRED, *nans)
        (lowest,) = apply(builder, "minimum", {}, [position_type] * 2, position_type, [(a_at,), (b_at,)])
        return [value, builder.op("select", a_at.dtype, both, lowest, position)]

    return build_block([param.dtype for param in arg_extremum.params], write)
