"""How narrow, wide and scattered elements get into lanes, and how few bits those lanes need."""

import functools
import re

import numpy as np
import pytest
from programs import arg_extremum, checked, normal_form, program

import fusewright as fw

OPTIONS = {"arch": "x86-64-v3", "threads": 1}


def loops(text):
    return fw.compile(text, **OPTIONS).emit("loops")


def reduced_types(text):
    reduces = [op for op in normal_form(fw.parse(text)).entry.instructions if op.opcode == "reduce"]
    return [str(x.shape.dtype) for op in reduces for x in op.operands[: len(op.operands) // 2]]


@pytest.mark.parametrize("size", [255, 256, 257, 70_000])
@pytest.mark.parametrize("count", [2, 43])
def test_a_lookup_reaches_the_last_element_of_a_table_of_any_size(size, count):
    text = program(f"""table = s32[{size}] parameter(0) at = s32[{count}] parameter(1)
      r = gather(table, at), offset_dims={{}}, collapsed_slice_dims={{0}}, start_index_map={{0}}, index_vector_dim=1,
        slice_sizes={{1}}""")
    checked(text, np.arange(size, dtype="i4"), np.resize(np.int32([size - 1, size // 2, 0, size, -1]), count))


@pytest.mark.parametrize(
    ("t", "length", "is_tiled"), [("u8", 6, True), ("u8", 7, True), ("s16", 7, True), ("u8", 40, False)]
)
def test_short_rows_of_narrow_elements_are_transposed_too(t, length, is_tiled):
    text = program(f"""x = {t}[9024,{length}] parameter(0)
      r = reduce(s32[9024,{length}] convert(x), s32[] constant(0)), dimensions={{1}}, to_apply=max_s32""")
    checked(text, threads=3)
    assert ("= pick " in loops(text)) == is_tiled


@pytest.mark.parametrize("t", ["u8", "f16"])
@pytest.mark.parametrize("length", [5, 7, 8, 12])
def test_rows_that_are_read_and_rows_that_are_written_may_have_different_squares(t, length):
    text = program(f"""x = {t}[20000,{length}] parameter(0) most = slice(x), slice={{[0:20000], [0:{length - 1}]}}
      shifted = pad(most, {t}[] constant(0)), padding=0_0x1_0 r = maximum(shifted, x)""")
    checked(text, threads=1)


def test_short_rows_of_bytes_are_written_back():
    text = program("""x = u8[9001,12] parameter(0)
      least = reduce(x, u8[] constant(255)), dimensions={1}, to_apply=min_u8
      spread = u8[9001,12] broadcast(least), dimensions={0} r = subtract(x, spread)""")
    checked(text, threads=3)
    assert "= pick " in loops(text)


@pytest.mark.parametrize(
    ("t", "dims", "is_shuffled"), [("c128", [300, 67], False), ("c128", [531, 9], False), ("c64", [300, 67], True)]
)
def test_complex_numbers_that_fill_half_a_register_are_transposed_with_no_shuffle(t, dims, is_shuffled):
    text = program(f"x = {t}{dims} parameter(0) r = transpose(x), dimensions={{1,0}}")
    checked(
        text,
        np.arange(np.prod(dims) * 2.0).view("c16").astype({"c64": "c8", "c128": "c16"}[t]).reshape(dims),
        threads=3,
    )
    assert ("= pick " in loops(text)) == is_shuffled


@pytest.mark.parametrize(("dims", "kernels"), [([300, 50, 70], 1), ([5, 3000, 70], 2)])
def test_many_small_matrices_are_reduced_down_their_columns_in_one_pass(dims, kernels):
    text = program(
        f"x = f32{dims} parameter(0) r = reduce(x, f32[] constant(-inf)), dimensions={{1}}, to_apply=max_f32"
    )
    checked(text)
    assert len(fw.compile(text, **OPTIONS).explain().kernels) == kernels


@pytest.mark.parametrize(
    ("t", "value", "count", "summed"),
    [("pred", 1, 99, "s32"), ("s16", -32768, 32_767, "s32"), ("u16", 65_535, 32_769, "s64"), ("s32", 2**30, 9, "s64")],
)
def test_a_sum_of_narrow_integers_takes_32_bits_if_it_cannot_overflow(t, value, count, summed):
    text = program(f"""x = {t}[{count}] parameter(0)
      r = reduce(s64[{count}] convert(x), s64[] constant(0)), dimensions={{0}}, to_apply=add_s64""")
    assert (
        fw.compile(text)(np.full(count, value, fw.parse(text).entry.parameters[0].shape.dtype.numpy)) == value * count
    )
    assert reduced_types(text) == [summed]


@pytest.mark.parametrize(
    ("through", "to", "conversions"), [("s64", "u8", 1), ("u32", "s32", 1), ("u8", "s32", 2), ("u32", "f32", 2)]
)
def test_a_conversion_skips_a_type_that_changes_none_of_its_bits(through, to, conversions):
    text = program(f"x = s16[4] parameter(0) r = {to}[4] convert({through}[4] convert(x))")
    checked(text, np.int16([-32768, -1, 300, 5]))
    assert sum(op.opcode == "convert" for op in normal_form(fw.parse(text)).entry.instructions) == conversions


def best_of(t, dims, axis, positions="iota", start=0):
    entry = f"""x = {t}{dims} parameter(0) iota = s64{dims} iota(), iota_dimension={axis}
      backwards = reverse(iota), dimensions={{{axis}}}
      both = reduce(x, {positions}, {t}[] constant(inf), s64[] constant({start})), dimensions={{{axis}}}, to_apply=pick
      r = get-tuple-element(both), index=1"""
    return program(entry, arg_extremum(t, "LT", "s64"))


@pytest.mark.parametrize(("dims", "axis"), [([3001, 10], 1), ([37, 901], 0), ([9, 1001], 1)])
@pytest.mark.parametrize(("t", "index"), [("f32", "s32"), ("f64", "s64")])
def test_an_argmin_finds_the_first_of_equals_and_the_first_nan(t, index, dims, axis):
    text, rare = best_of(t, dims, axis), 1 / dims[axis]
    x = np.random.default_rng(0).choice([0.0, -0.0, np.nan, np.inf], dims, p=[rare, rare, rare, 1 - 3 * rare])
    assert fw.compile(text)(x.astype(f"float{t[1:]}")).tolist() == x.argmin(axis).tolist()
    assert reduced_types(text) == [t, index]
    assert "less_equal" in loops(text)


@pytest.mark.parametrize("options", [{"positions": "backwards"}, {"start": 5}])
def test_positions_that_may_fall_are_compared(options):
    text = best_of("f32", [3001, 10], 1, **options)
    checked(text, np.random.default_rng(0).choice(np.float32([0, np.inf]), [3001, 10], p=[0.2, 0.8]))
    assert "less_equal" not in loops(text)


@pytest.mark.parametrize(("divisor", "divides"), [(1, False), (8, False), (0.5, True), (3, True)])
def test_a_remainder_by_a_power_of_two_needs_no_division(divisor, divides):
    splat = f"c = f32[99] broadcast(f32[] constant({divisor})), dimensions={{}}"
    assert ("fmod" in loops(program(f"x = f32[99] parameter(0) {splat} r = remainder(x, c)"))) == divides


@pytest.mark.parametrize(("single", "double", "lanes"), [(["sine", "tanh", "log", "erf"], [], 16), ([], ["tanh"], 8)])
def test_a_little_f64_does_not_halve_the_lanes_of_much_f32(single, double, lanes):
    terms = [f"{op}(x)" for op in single] + [f"f32[4096] convert({op}(w))" for op in ("exponential", "cosine", *double)]
    total = functools.reduce("add({}, {})".format, terms)
    text = program(f"x = f32[4096] parameter(0) w = f64[4096] convert(abs(x)) r = {total.replace('(x)', '(abs(x))')}")
    checked(text, tolerance=1e-6)
    assert f" < {lanes}:" in re.search("lanes.*", fw.compile(text, arch="haswell").emit("loops"))[0]
