"""Products of narrow numbers take a word of terms at a time, and give what the plain way gives."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest
from programs import checked, program

import fusewright as fw
from fusewright.backends.cpu import processors
from fusewright.backends.cpu.instructions import CpuWriter
from fusewright.backends.llvm.statements import StatementWriter
from fusewright.ir.graph.dtypes import BF16, S8, U8

OPS = {
    "dot": "x = {}[37,67] parameter(0) y = {}[67,45] parameter(1)"
    " r = s32[37,45] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}",
    "turned": "x = {}[70,3,21] parameter(0) y = {}[130,70,3] parameter(1) r = s32[3,21,130] dot(x, y),"
    " lhs_batch_dims={{1}}, lhs_contracting_dims={{0}}, rhs_batch_dims={{2}}, rhs_contracting_dims={{1}}",
    "convolution": "x = {}[2,9,8,12] parameter(0) y = {}[3,3,12,18] parameter(1)"
    " r = s32[2,9,8,18] convolution(x, y), window={{size=3x3 pad=1_1x1_1}}, dim_labels=b01f_01io->b01f",
}


def extremes(text):
    """Arguments from the whole of each type's range, a third of them at its ends."""
    random = np.random.default_rng(0)
    for parameter in fw.parse(text).entry.parameters:
        dtype = parameter.shape.dtype.numpy
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        yield (
            random.integers(low - (high - low) // 4, high + (high - low) // 4, parameter.shape.dims)
            .clip(low, high)
            .astype(dtype)
        )


def takes_words(op, types):
    text = program(OPS[op].format(*types.split()))
    return "multiply_add_words" in checked(text, *extremes(text), cache=False).emit("loops")


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("types", ["s8 s8", "u8 s8", "u8 u8", "s16 s16", "u16 s8"])
def test_with_this_processors_instructions(op, types):
    is_taken = takes_words(op, types)
    if processors._host().isa == "x86_64" and "+avx2" in processors._host().features:
        assert is_taken == ("u16" not in types)


@pytest.mark.parametrize(
    ("instruction", "op", "types", "is_taken"),
    [
        ((U8, S8), "dot", "s8 s8", True),
        ((U8, S8), "turned", "s8 s8", True),
        ((U8, S8), "dot", "s8 u8", True),
        ((U8, S8), "convolution", "u8 s8", True),
        ((U8, S8), "dot", "u8 u8", False),
        ((S8, S8), "turned", "s8 s8", True),
        ((S8, S8), "dot", "s16 s8", False),
    ],
)
def test_with_other_processors_instructions_spelt_plainly(monkeypatch, instruction, op, types, is_taken):
    host = processors._host()
    other = dataclasses.replace(host, target=dataclasses.replace(host.target, word_products=(instruction,)))
    monkeypatch.setattr(processors, "_host", lambda: other)
    monkeypatch.setattr(CpuWriter, "_multiply_words", lambda writer, op, _: StatementWriter._op(writer, op))
    assert takes_words(op, types) == is_taken


@pytest.mark.parametrize(
    ("arch", "instruction"),
    [("znver4", "vpdpbusd"), ("alderlake", "vpdpbusd"), ("skylake-avx512", "vpmaddwd"), ("neoverse-n1", "sdot")],
)
def test_the_target_chooses_the_instruction(any_arch, arch, instruction):
    text = program(OPS["dot"].format("s8", "s8"))
    assert instruction in fw.compile(text, arch=arch, cache=False).emit("asm")


def test_two_rows_are_too_few():
    text = program(OPS["dot"].format("s8", "s8").replace("37", "2"))
    assert "multiply_add_words" not in checked(text).emit("loops")


def paired(rows=70, depth=301, columns=150):
    text = program(f"""x = bf16[{rows},{depth}] parameter(0) y = bf16[{depth},{columns}] parameter(1)
        r = f32[{rows},{columns}] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}""")
    random = np.random.default_rng(0)
    return text, *(random.normal(size=dims).astype(ml_dtypes.bfloat16) for dims in [(rows, depth), (depth, columns)])


@pytest.fixture
def with_pairs(monkeypatch):
    """Where this processor has no such instruction, it is spelt plainly."""
    host = processors._host()
    if (BF16, BF16) not in host.target.word_products:
        other = dataclasses.replace(host, target=dataclasses.replace(host.target, word_products=((BF16, BF16),)))
        monkeypatch.setattr(processors, "_host", lambda: other)
        monkeypatch.setattr(CpuWriter, "_multiply_words", lambda writer, op, _: StatementWriter._op(writer, op))


@pytest.mark.parametrize("sizes", [(70, 301, 150), (20, 700, 1100), (33, 8192, 40)])
@pytest.mark.parametrize(("left", "right"), [(1e-39, 1e30), (1e30, 1e-39), (1e-21, 1e-21)])
def test_bf16_keeps_subnormals_in_the_same_bits_on_any_threads(with_pairs, sizes, left, right):
    text, x, y = paired(*sizes)
    x[5] *= ml_dtypes.bfloat16(left)
    y[:, -3] *= ml_dtypes.bfloat16(right)
    one, five = (fw.compile(text, threads=threads, cache=False) for threads in (1, 5))
    assert "multiply_add_moderate_pairs" in one.emit("loops")
    x64, y64 = x.astype(float), y.astype(float)
    assert np.all(abs(one(x, y) - x64 @ y64) <= 1e-5 * (abs(x64) @ abs(y64)) + sizes[1] * 2.0**-149)
    assert one(x, y).tobytes() == five(x, y).tobytes()


@pytest.mark.parametrize("threads", [1, 5])
def test_a_subnormal_sum_of_bf16_outlasts_later_slabs(with_pairs, threads):
    text, x, y = paired(20, 700, 2100)
    x[5], y[0] = 0, 1
    x[5, 0] = 1e-39
    executable = fw.compile(text, threads=threads, cache=False)
    assert "multiply_add_moderate_pairs" in executable.emit("loops")
    np.testing.assert_array_equal(executable(x, y)[5], np.float32(x[5, 0]))


@pytest.mark.parametrize("sizes", [(64, 64, 512), (20, 700, 2100)])
def test_nans_of_bf16_have_the_same_bits_on_any_threads(with_pairs, sizes):
    text, x, y = paired(*sizes)
    x[:, 10], y[10], y[:, 0] = np.nan, -np.nan, 1e-30
    one, five = (fw.compile(text, threads=threads, cache=False)(x, y) for threads in (1, 5))
    assert np.isnan(one).all()
    assert one.tobytes() == five.tobytes()


@pytest.mark.parametrize("factor", [0, 1])
@pytest.mark.parametrize("place", [(0, 0), (41, 77), (-2, -2)])
@pytest.mark.parametrize(
    ("value", "is_kept"),
    [(-0.0, False), (2.0**-56, False), (-np.inf, False), (-(2.0**-57), True), (1e-40, True), (np.nan, True)],
)
def test_only_a_tiny_bf16_or_nan_keeps_a_tile_from_the_instruction(
    with_pairs, monkeypatch, factor, place, value, is_kept
):
    monkeypatch.setattr(CpuWriter, "_multiply_words", lambda writer, op, _: writer._operand(op.args[2]))
    text, *factors = paired(depth=300)
    factors[factor][place] = value
    assert fw.compile(text, cache=False)(*factors).any() == is_kept


@pytest.mark.parametrize(
    ("arch", "rows", "is_used"), [("znver4", 70, True), ("znver4", 15, False), ("sapphirerapids", 70, False)]
)
def test_the_target_chooses_the_instruction_for_bf16(any_arch, arch, rows, is_used):
    assert ("vdpbf16ps" in fw.compile(paired(rows, 600, 300)[0], arch=arch, cache=False).emit("asm")) == is_used
