"""Reductions of floats and of truth values, which a CPU may make among integers."""

import numpy as np
import pytest
from programs import arg_extremum, checked, program

import fusewright as fw

TYPES = {"f32": np.dtype(np.float32), "f64": np.dtype(np.float64)}


def extremum(t, kind, dims, axis, start=None):
    start = start or {"max": "-inf", "min": "inf"}[kind]
    return program(f"""x = {t}[{dims[0]},{dims[1]}] parameter(0)
        start = {t}[] constant({start})
        r = reduce(x, start), dimensions={{{axis}}}, to_apply={kind}_{t}""")


def awkward_rows(dtype, rows, length):
    """Each is made of a few of the floats that lie where the order of their bits has a seam."""
    info, bits = np.finfo(dtype), np.dtype(f"u{dtype.itemsize}")
    infinity = np.array(np.inf, dtype).view(bits)
    nans = np.array([infinity + 1, np.iinfo(bits).max >> 1], bits).view(dtype)
    sizes = np.concatenate([np.array([0, info.smallest_subnormal, 1.5, info.max, np.inf, np.nan], dtype), nans])
    random = np.random.default_rng(0)
    few = random.choice(np.concatenate([sizes, -sizes]), (rows, 3))
    return np.take_along_axis(few, random.choice(3, (rows, length), p=[1 - 1 / length, 0.5 / length, 0.5 / length]), 1)


@pytest.mark.parametrize("t", TYPES)
@pytest.mark.parametrize("kind", ["max", "min"])
@pytest.mark.parametrize(("length", "axis"), [(10, 1), (17, 1), (50, 1), (133, 1), (21, 0)])
def test_nans_win_and_zeros_keep_their_order(t, kind, length, axis):
    rows = awkward_rows(TYPES[t], 8001, length)
    x = rows if axis else np.ascontiguousarray(rows.T)
    with np.errstate(invalid="ignore"):
        got = checked(extremum(t, kind, x.shape, axis), x)(x)
    is_negative = (np.all if kind == "max" else np.any)(np.signbit(rows), 1)
    np.testing.assert_array_equal(np.signbit(got)[got == 0], is_negative[got == 0])
    assert 0 < is_negative[got == 0].mean() < 1


@pytest.mark.parametrize("kind", ["max", "min"])
@pytest.mark.parametrize("nan", [0x7FFFFFFF, 0xFFFFFFFF, 0x7FC00001, 0xFFC00001])
def test_a_quiet_nan_stays_quiet(kind, nan):
    x = np.ones((4000, 50), np.float32)
    x.view(np.uint32)[:, 7] = nan
    got = fw.compile(extremum("f32", kind, x.shape, 1))(x)
    assert (got.view(np.uint32) & 0x7FC00000 == 0x7FC00000).all()


@pytest.mark.parametrize("start", ["-0.5", "0.5", "nan"])
@pytest.mark.parametrize("kind", ["max", "min"])
def test_the_first_value_counts_too(kind, start):
    checked(extremum("f32", kind, (40000, 3), 1, start))


@pytest.mark.parametrize(
    ("rows", "options", "fires"),
    [
        (4000, {"arch": "haswell"}, True),
        (4, {"arch": "haswell"}, False),
        (4000, {"arch": "haswell", "ftz": True}, False),
        (4000, {"arch": "neoverse-n1"}, False),
    ],
)
def test_keys_are_for_long_work_with_subnormals_on_x86(rows, options, fires):
    loops = fw.compile(extremum("f32", "max", (rows, 50), 1), **options).emit("loops")
    assert ("maximum.s32" in loops) == fires


@pytest.mark.parametrize(("kind", "combinings"), [("max", 1), ("add", 2)])
def test_a_short_row_ends_on_a_whole_vector_only_if_terms_may_repeat(kind, combinings):
    checked(text := extremum("s32", kind, (100, 43), 1, start="1"))
    assert fw.compile(text, arch="haswell").emit("loops").count("= reduce") == combinings


def of_truths(t, opcode, start, dims, axis):
    combiner = f"join {{ a = pred[] parameter(0) b = pred[] parameter(1) r = {opcode}(a, b) }}"
    entry = f"""x = {t}{dims} parameter(0) y = {t}{dims} parameter(1) holds = compare(x, y), direction=NE
        r = reduce(holds, pred[] constant({start})), dimensions={{{axis}}}, to_apply=join"""
    return program(entry, combiner)


@pytest.mark.parametrize(("t", "dtype"), [("pred", bool), ("u8", np.uint8), ("f32", np.float32), ("f64", np.float64)])
@pytest.mark.parametrize(("opcode", "start"), [("or", "false"), ("and", "true"), ("xor", "true")])
@pytest.mark.parametrize("axis", [0, 1])
def test_one_truth_value_in_many_decides(t, dtype, opcode, start, axis):
    rare = np.random.default_rng(0).random((300, 301)) < 0.003
    x, y = rare.astype(dtype), np.full(rare.shape, opcode == "and", dtype)
    assert 0.1 < checked(of_truths(t, opcode, start, [300, 301], axis), x, y)(x, y).mean() < 0.9


@pytest.mark.parametrize(("arch", "fires"), [("haswell", True), ("neoverse-n1", True), ("znver4", False)])
def test_truth_values_stay_masks_unless_they_have_registers_of_their_own(arch, fires):
    assert ("or.s32" in fw.compile(of_truths("f32", "or", "false", [300, 301], 1), arch=arch).emit("loops")) == fires


def test_a_maximum_beside_an_argmax_stays_one_of_floats():
    entry = """x = f32[4000,50] parameter(0) least = f32[] constant(-inf) at = s32[4000,50] iota(), iota_dimension=1
        top = reduce(x, least), dimensions={1}, to_apply=max_f32
        best = reduce(x, at, least, s32[] constant(0)), dimensions={1}, to_apply=pick
        n = get-tuple-element(best), index=1 r = tuple(top, n)"""
    assert "maximum.f32" in fw.compile(program(entry, arg_extremum("f32")), arch="haswell").emit("loops")
