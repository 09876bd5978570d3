"""Conversions, the narrow floats, and what else works on a float's bits."""

import re

import ml_dtypes
import numpy as np
import pytest

import fusewright as fw
from fusewright.ir.graph.dtypes import BY_NAME

NARROW = [dtype for dtype in BY_NAME.values() if dtype.is_float and dtype.bits < 32]
INTEGERS = [dtype for dtype in BY_NAME.values() if dtype.is_integer]


def every_value(dtype):
    return np.arange(1 << dtype.bits, dtype=f"u{dtype.itemsize}").view(dtype.numpy)


def around_ties(dtype, wide):
    """Every value of a narrow type, every tie between two, the floats next to those, and values out of range."""
    values = np.unique(every_value(dtype).astype("f8"))
    values = values[np.isfinite(values)]
    values = np.array([2 * values[0] - values[1], *values, 2 * values[-1] - values[-2]])
    outside = np.array([0, 1e-45, 1e-20, 1e20, 3.4e38, np.inf, np.nan])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, outside, -outside]).astype(wide)
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_widening_is_exact(run, assert_same, dtype):
    x = every_value(dtype)
    for wide, got in zip(("f4", "f8"), run([("f4", "convert(x)"), ("f8", "convert(x)")], x)):
        assert_same(got, x.astype(wide), x)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrowing_rounds_to_nearest(run, assert_same, dtype):
    x = around_ties(dtype, "f4")
    (got,) = run([(dtype.numpy, "convert(x)")], x)
    assert_same(got, x.astype(dtype.numpy), x)
    (rounded,) = run([("f4", "convert(narrow)")], x, prelude=f"narrow = {dtype}[N] convert(x)")
    assert_same(rounded, x.astype(dtype.numpy).astype("f4"), x)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_f64_narrows_with_one_rounding(run, assert_same, dtype):
    x = around_ties(dtype, "f8")
    # Rounding to odd first keeps a near tie from becoming a tie.
    near = x.astype("f4")
    inexact = (near != x) & np.isfinite(x)
    odd = (near.view("u4") - (inexact & (abs(near) > abs(x))) | inexact).view("f4")
    (got,) = run([(dtype.numpy, "convert(x)")], x)
    assert_same(got, odd.astype(dtype.numpy), x)


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8"])
def test_integers_round_once_to_bf16(run, dtype):
    info = np.iinfo(dtype)
    cases = [
        (sign * ((even + step << shift) + nudge), sign * (even + nearest << shift))
        for sign in (1, -1)
        for even in (256, 508)  # bf16 holds the even numbers from 256 to 512
        for shift in range(1, 56)
        for step, nudge, nearest in ((1, -1, 0), (1, 0, 0), (1, 1, 2), (3, -1, 2), (3, 0, 4))
    ]
    numbers, wants = zip(*(case for case in cases if info.min <= case[0] <= info.max))
    (got,) = run([(ml_dtypes.bfloat16, "convert(x)")], np.array(numbers, dtype))
    assert [int(v) for v in got.astype("f8").tolist()] == list(wants)


@pytest.mark.parametrize("name", ["f16", "bf16", "f8e4m3fn", "f8e5m2fnuz"])
def test_a_chain_of_narrow_ops_rounds_after_each(run, assert_same, name):
    dtype, random = BY_NAME[name], np.random.default_rng(0)
    x, y = random.choice(every_value(dtype), (2, 20000))
    chain = f"product = {name}[N] multiply(x, y)\nsum = {name}[N] add(product, x)"
    (got,) = run([(dtype.numpy, "divide(sum, y)")], x, y, prelude=chain)
    assert_same(got, (x * y + x) / y, x, y)


@pytest.mark.parametrize("source", ["f16", "f32", "f64"])
def test_floats_saturate_as_integers(run, source):
    powers = (2.0 ** np.arange(66)).astype(BY_NAME[source].numpy)
    sizes = np.concatenate([powers, np.nextafter(powers, 0), powers - 1, powers * 0, powers * np.inf, powers * np.nan])
    x = np.concatenate([sizes, -sizes])
    for dtype, got in zip(INTEGERS, run([(dtype.numpy, "convert(x)") for dtype in INTEGERS], x)):
        info = ml_dtypes.iinfo(dtype.numpy)
        assert got.tolist() == [0 if v != v else int(min(max(v, info.min), info.max)) for v in x.tolist()], dtype


@pytest.mark.parametrize("source", INTEGERS, ids=str)
def test_integers_wrap_or_extend(run, source):
    info = ml_dtypes.iinfo(source.numpy)
    numbers = [info.min, info.min // 3, 0, 1, info.max // 3, info.max]
    x = np.array(numbers, source.numpy)
    *results, truth = run([(dtype.numpy, "convert(x)") for dtype in [*INTEGERS, BY_NAME["pred"]]], x)
    for dtype, got in zip(INTEGERS, results):
        low = ml_dtypes.iinfo(dtype.numpy).min
        assert got.tolist() == [(v - low) % (1 << dtype.bits) + low for v in numbers], dtype
    assert truth.tolist() == [v != 0 for v in numbers]


@pytest.mark.parametrize("wide", ["f4", "f8"])
def test_reduce_precision_is_a_round_trip_that_flushes(run, assert_same, wide):
    x = around_ties(BY_NAME["f16"], "f4").astype(wide)
    x = x[~((abs(x) < 2.0**-14) & (abs(x) > 2.0**-15))]  # where a subnormal f16 would round up sooner
    (got,) = run([(wide, "reduce-precision(x), exponent_bits=5, mantissa_bits=10")], x)
    assert_same(got, np.where(abs(x) < 2.0**-14, x * 0, x.astype("f2").astype(wide)), x)


@pytest.mark.parametrize("name", ["f16", "bf16", "f32", "f64"])
def test_total_order(run, name):
    ordered = np.array([-np.nan, -np.inf, -2, -1, -0.0, 0, 1, 2, np.inf, np.nan]).astype(BY_NAME[name].numpy)
    i, j = (grid.ravel() for grid in np.indices((ordered.size, ordered.size)))
    wants = {"EQ": i == j, "NE": i != j, "LT": i < j, "LE": i <= j, "GT": i > j, "GE": i >= j}
    calls = [(bool, f"compare(x, y), direction={direction}, type=TOTALORDER") for direction in wants]
    for want, got in zip(wants.values(), run(calls, ordered[i], ordered[j])):
        assert got.tolist() == want.tolist()


@pytest.mark.parametrize("count", [1, 3, 1 << 16])
def test_the_processors_own_f16_conversions_and_the_plain_ones_agree_with_numpy(run, assert_same, arch, count):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)[-count:]
    y, z = np.roll(x, 12345), (x.astype("f4") + np.roll(x, 1)) / 2
    results = [("f4", "convert(x)"), ("f2", "convert(z)"), ("f2", "add(x, multiply(x, y))"), ("f8", "convert(x)")]
    wanted = x.astype("f4"), z.astype("f2"), x + x * y, x.astype("f8")
    for got, expected in zip(run(results, x, y, z, arch=arch), wanted):
        assert_same(got, expected, x)


@pytest.mark.parametrize(("arch", "instruction"), [("haswell", "vcvtph2ps"), ("neoverse-n1", "fcvtl"), ("nehalem", "")])
def test_f16_is_converted_by_the_processor_if_that_can(arch, instruction):
    assembly = fw.compile("x = f16[64] parameter(0) r = add(x, x)", arch=arch).emit("asm")
    assert re.findall("vcvtph2ps|fcvtl|__extendhf", assembly)[:1] == ([instruction] if instruction else [])
