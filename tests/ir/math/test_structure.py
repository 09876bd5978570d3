"""The shapes that the rest of the compiler relies on."""

import numpy as np
import pytest

from fusewright.ir.graph.dtypes import BF16, F16, F32, F64, PRED, S16, S32, U16, U32, U64
from fusewright.ir.kernel import ir, library
from fusewright.ir.kernel.builder import build_block
from fusewright.ir.kernel.library import complex_numbers, functions
from fusewright.passes.lower import elementwise

DETAILED = {
    "widen": (F16, U16),
    "narrow": (F16, F32),
    "round_to": (F16, F32),
    "saturate": (S32, F32),
    "reduce_precision": ((F32, 5, 10), F32),
    "of_huge_angle": ("sin", PRED, F32, F32),
    "of_small_angle": ("sin", F32),
    "long_fmod": (None, PRED, F32, F32, F32),
    "integer_power": (None, S32, S32),
    "long_integer_power": (None, PRED, S32, S32, S32),
    "integer_quotient": (None, S16, S16),
    "long_integer_quotient": (None, PRED, U64, U64, U64),
    "threefry_word": (1, U32, U32, U32, U32, U32),
    "multiply_high": (None, U32, U32),
    "multiply_add_words": ((S16, S16), S32, S32, S32),
    "multiply_add_moderate_pairs": ((BF16, BF16), S32, S32, F32),
    "pack": (None, U16, U16),
    "refined_divide": (True, F32, F32),
    "scaled_divide": (True, PRED, F32, F32, F32),
    complex_numbers.extreme_quotient.__name__: (None, PRED, F32, F32, F32, F32, F32, PRED),
    "emulated_fma": (None, F32, F32, F32),
    "refined_sqrt": (True, F32),
    "exp_or_zero": ((np.log(2), False), F32),
    "exp_by_bits": ((np.log(2), False), F32),
    "lifted": (("divide", True), PRED, F32, F32, F32),
} | dict.fromkeys(("atan2", "fmod", "hypot", "power"), (None, F32, F32))


def example(name):
    detail, *dtypes = DETAILED.get(name, (None, F32))
    return ir.Op(name, F32, tuple(ir.Value(dtype) for dtype in dtypes), detail)


def core_ops(op):
    """What an emitter spells out, a target's own estimates among it."""
    if op.opcode in (*ir.CORE_OPS, "ex2", "rough_reciprocal", "rough_rsqrt") or library.definition(op).rare:
        return [op]
    return [core for inner in library.definition(op).block.body for core in core_ops(inner)]


def lowered(opcode, dtype, literal=None, result=None, **attrs):
    def write(builder, params):
        second = params[1:] if literal is None else elementwise.literal(dtype, np.array(literal, dtype.numpy))
        return elementwise.apply(builder, opcode, attrs, [dtype, dtype], result or dtype, [params[:1], second])

    return [op.opcode for op in build_block([elementwise.storage(dtype)] * 2, write).body]


@pytest.mark.parametrize("name", functions())
def test_an_f32_function_needs_no_f64_and_states_its_cost(name):
    definition = library.definition(example(name))
    assert definition is library.definition(example(name))
    assert all(op.dtype is not F64 for op in definition.block.body if isinstance(op, ir.Op))
    if not definition.rare:
        count = sum(op.opcode != "bitcast" for op in core_ops(example(name)))
        assert library.cost(name) == pytest.approx(count, rel=0.15, abs=1)


@pytest.mark.parametrize("dtype", [F32, F64, S32, U64], ids=str)
def test_combiners_and_comparators_are_one_op(dtype):
    for opcode in ["add", "multiply", "minimum", "maximum"] + ["and", "or", "xor"] * dtype.is_integer:
        assert lowered(opcode, dtype) == [opcode]
    assert lowered("compare", dtype, result=PRED, direction="GT") == ["less"]


def test_predicates_combine_by_logic():
    assert [lowered(opcode, PRED) for opcode in ("add", "maximum", "multiply", "minimum")] == [["or"]] * 2 + [
        ["and"]
    ] * 2


@pytest.mark.parametrize(("opcode", "core"), [("divide", "divide"), ("shift-left", "shift_left")])
def test_only_a_literal_needs_no_guard(opcode, core):
    assert lowered(opcode, S32, literal=7) == [core]
    assert "select" in lowered(opcode, S32)


def test_a_narrow_literal_is_widened_at_once():
    assert lowered("add", BF16, literal=1.5) == ["widen", "add", "narrow"]
    assert lowered("add", BF16) == ["widen", "widen", "add", "narrow"]


@pytest.mark.parametrize(("read_as", "opcode"), [(BF16, "round_to"), (F16, "widen")], ids=str)
def test_a_round_trip_folds_only_within_one_type(read_as, opcode):
    def write(builder, params):
        return [builder.op("widen", F32, builder.op("narrow", U16, *params, detail=BF16), detail=read_as)]

    assert build_block([F32], write).results[0].opcode == opcode
