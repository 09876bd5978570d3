"""The real functions, against a wider type. The bounds are read from docs/numerics.md, which keeps that page true."""

import functools
import math
import re
from pathlib import Path

import ml_dtypes
import mpmath
import numpy as np
import pytest

import fusewright as fw
from fusewright.ir.graph.dtypes import BY_NAME, BY_NUMPY
from fusewright.passes.rewrites.powers import FORMULAS, OF_COMPLEX_NUMBERS
from fusewright.reference.graph.numbers import convert

PAGE = (Path(__file__).parents[3] / "docs" / "numerics.md").read_text()
BOUNDS = {
    name: {"f4": float(single), "f8": float(double)}
    for name, single, double in re.findall(r"^\| `([\w-]+)` \| ([\d.]+) \| ([\d.]+) \|$", PAGE, re.MULTILINE)
}
NARROW_BOUND = 0.501


def erf(x):
    def one(value):
        if not 1e-30 < abs(value) < 7:
            return np.sign(value) if abs(value) > 1 else value * np.longdouble("1.12837916709551257389615890312")
        exact = mpmath.erf(float(value))
        return np.longdouble(float(exact)) + float(exact - float(exact))

    if x.dtype == np.float64:
        return np.vectorize(math.erf)(x)
    with mpmath.workprec(80):
        return np.array([one(value) for value in x])


# fmt: off
UNARY = {
    "acos": np.arccos, "acosh": np.arccosh, "asin": np.arcsin, "asinh": np.arcsinh, "atanh": np.arctanh,
    "cbrt": np.cbrt, "cosh": np.cosh, "cosine": np.cos, "erf": erf, "exponential": np.exp,
    "exponential-minus-one": np.expm1, "log": np.log, "log-plus-one": np.log1p,
    "logistic": lambda x: 1 / (1 + np.exp(-x)), "rsqrt": lambda x: 1 / np.sqrt(x), "sine": np.sin, "sinh": np.sinh,
    "sqrt": np.sqrt, "tan": np.tan, "tanh": np.tanh, "exp2": np.exp2, "log2": np.log2,
}
# fmt: on
BINARY = {"atan2": np.arctan2, "power": np.power, "remainder": np.fmod}


def widened(x):
    if x.dtype == np.float64 and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("this platform's long double is no wider than f64")
    return x.astype(np.longdouble if x.dtype == np.float64 else np.float64)


def ulps(got, want):
    """The error, in last places of the exact result. A wrong zero, infinity or NaN is infinitely wrong."""
    info, nearest, got = ml_dtypes.finfo(got.dtype), widened(want.astype(got.dtype)), widened(got)
    exponent = np.frexp(np.clip(abs(want), float(info.smallest_normal), float(info.max)))[1]
    error = abs(got - want) / np.ldexp(np.ones_like(want), exponent - 1 - info.nmant)
    error[np.isnan(error) | (np.signbit(got) != np.signbit(want)) | (want == 0) & (got != 0)] = np.inf
    error[np.isinf(nearest) & (got == nearest) | np.isnan(got) & np.isnan(want)] = 0
    return error


def assert_within(bound, name, got, want, *inputs):
    error = ulps(got, want)
    at = error.argmax()
    assert error[at] <= bound, f"{name}{[x[at] for x in inputs]} is {got[at]!r}, {error[at]:.2f} ulp from {want[at]!r}"


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 2, 3, 2.5]
    sizes = np.array([*sizes, 1 / info.eps + 1, info.max, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


def sample(dtype, count, seed=0):
    """Special values, random bits, and more wherever some function changes its method or is hard to get right."""
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    bits = random.integers(0, 256, count * info.bits // 8, dtype="u1").view(dtype)
    nudges = random.choice([-1, 1], count) * 2 ** random.uniform(-info.nmant, 0, count)
    ends = np.log([float(info.max), float(info.smallest_normal), float(info.smallest_subnormal)])
    groups = [
        special_values(dtype),
        bits * 1,  # with NaNs made quiet, since the reference's pow tells the two kinds apart
        *(random.uniform(-size, size, count) for size in (1, 4, 20, -1.05 * ends[-1])),
        nudges,
        nudges + random.choice([-1, 1], count),
        nudges + random.choice([*ends, *-ends], count),
        random.uniform(-2, 2, count) * info.smallest_normal,
        np.rint(2 ** random.uniform(0, 28, count)) * (np.pi / 2),
    ]
    return np.concatenate([group.astype(dtype) for group in groups])


def pairs(dtype, count):
    special, first, second = special_values(dtype), sample(dtype, count), sample(dtype, count, seed=1)
    random = np.random.default_rng(2)
    # Powers that span the whole range of results magnify any error in the logarithm the most.
    spanning = random.uniform(-1.2, 1.05, first.size) * np.log(np.finfo(dtype).max) / np.log(abs(first))
    x = [np.repeat(special, special.size), first, first, abs(first), first]
    y = [np.tile(special, special.size), second, random.permutation(second), spanning, np.rint(spanning)]
    return np.concatenate(x), np.concatenate(y).astype(dtype)


@functools.cache
def unary_case(name, dtype):
    x = sample(dtype, 300 if (name, dtype) == ("erf", "f8") else 4000)
    return x, UNARY[name](widened(x))


def test_the_page_lists_every_function():
    assert BOUNDS.keys() == UNARY.keys() | BINARY.keys()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", UNARY)
def test_unary_function(run, arch, name, dtype):
    x, want = unary_case(name, dtype)
    (got,) = run([(dtype, f"{name}(x)")], x, arch=arch)
    assert_within(BOUNDS[name][dtype], name, got, want, x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", BINARY)
def test_binary_function(run, arch, name, dtype):
    x, y = pairs(dtype, 2000)
    (got,) = run([(dtype, f"{name}(x, y)")], x, y, arch=arch)
    assert_within(BOUNDS[name][dtype], name, got, BINARY[name](widened(x), widened(y)), x, y)


def powers_by(run, exponents, x, **options):
    t = BY_NUMPY[x.dtype]
    literals = [f"({y}, 0)" if t.is_complex else y for y in exponents]
    calls = [(x.dtype, f"power(x, {t}[{x.size}] broadcast({t}[] constant({y})))") for y in literals]
    return zip(exponents, run(calls, x, **options), strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_powers_by_constants_keep_the_bound_and_the_special_values(run, arch, dtype):
    x = sample(dtype, 4000)
    for y, got in powers_by(run, [*FORMULAS, 5, 22, 31, 5, -2.5], x, arch=arch):
        want = np.power(widened(x), np.full_like(widened(x), y))
        assert_within(BOUNDS["power"][dtype], f"power by {y}", got, want, x)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_narrow_power_by_a_constant_rounds_once(run, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype) * dtype(1)  # which makes NaNs quiet
    for y, got in powers_by(run, list(FORMULAS), x):
        assert_within(NARROW_BOUND, f"power by {y}", got, np.power(widened(x), np.full(x.shape, float(y))), x)


def test_complex_powers_by_constants(run):
    parts = np.random.default_rng(0).normal(size=(2, 5000))
    x = np.array([*(parts[0] + 1j * parts[1]), complex(-4, 0.0), complex(-4, -0.0)], np.complex64)
    for y, got in powers_by(run, [*OF_COMPLEX_NUMBERS, 1.5], x):
        want = np.exp(y * np.log(x.astype(np.complex128)))
        assert (abs(got - want) / abs(want)).max() <= 3.5 * np.finfo(np.float32).eps, y


def test_a_complex_square_that_is_not_multiplied_out_overflows_only_if_its_result_does(run):
    x = np.complex64([2.1e19 * np.exp(1j * np.pi / 8)] * 2)
    ((_, got),) = powers_by(run, [2], x, without=["power-by-constant"])
    np.testing.assert_allclose(got, x.astype(np.complex128) ** 2, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_remainders_by_constants_are_exact(run, arch, assert_same, dtype):
    """The first three divisors take a shorter way, which would be wrong for the others."""
    x, t, divisors = sample(dtype, 500), {"f4": "f32", "f8": "f64"}[dtype], [1, 2, 1024, 0.5, 3]
    prelude = " ".join(f"c{n} = {t}[N] broadcast({t}[] constant({c})), dimensions={{}}" for n, c in enumerate(divisors))
    calls = [(dtype, f"remainder(x, c{n})") for n in range(len(divisors))]
    for divisor, got in zip(divisors, run(calls, x, prelude=prelude, arch=arch)):
        assert_same(got, np.fmod(x, divisor), x)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_value(run, arch, dtype):
    x = np.arange(1 << 16, dtype="u2").view(dtype)
    for name, got in zip(UNARY, run([(dtype, f"{name}(x)") for name in UNARY], x, arch=arch)):
        assert_within(NARROW_BOUND, name, got, UNARY[name](widened(x)), x)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_pairs(run, arch, dtype):
    random, x = np.random.default_rng(0), np.tile(np.arange(1 << 16, dtype="u2"), 3).view(dtype) * 1
    y = np.concatenate([random.permutation(x[: 1 << 16]), random.uniform(-8, 8, 1 << 17).astype(dtype)])
    for name, got in zip(BINARY, run([(dtype, f"{name}(x, y)") for name in BINARY], x, y, arch=arch)):
        assert_within(NARROW_BOUND, name, got, BINARY[name](widened(x), widened(y)), x, y)


@pytest.mark.parametrize("dtype", [dtype for dtype in BY_NAME.values() if dtype.is_float and dtype.bits <= 8], ids=str)
def test_every_8_and_4_bit_value_and_pair(run, dtype):
    """Some of these types lack an infinity, a NaN or a sign, so a right result is a nearly exact one, converted."""
    values = np.arange(1 << dtype.bits, dtype="u1").view(dtype.numpy)
    x, y = np.repeat(values, values.size), np.tile(values, values.size)
    a, b = widened(x), widened(y)
    wants = {f"{name}(x)": function(widened(values)).repeat(values.size) for name, function in UNARY.items()}
    wants |= {f"{name}(x, y)": function(a, b) for name, function in BINARY.items()}
    for (call, want), got in zip(wants.items(), run([(dtype.numpy, call) for call in wants], x, y)):
        allowed = [widened(convert(want * factor, dtype)) for factor in (1 - 2.0**-20, 1 + 2.0**-20)]
        right = (widened(got) == allowed).any(axis=0) | np.isnan(got) & np.isnan(allowed).any(axis=0)
        at = right.argmin()
        assert right.all(), f"{call} of {x[at]}, {y[at]} is {got[at]}, not {want[at]}"


@functools.cache
def hardest_angles(dtype):
    """In each binade these are the convergents of a continued fraction. Their reduction cancels the most digits."""
    info, angles = np.finfo(dtype), []
    with mpmath.workprec(1400):
        for exponent in range(-info.nmant, info.maxexp - info.nmant - 1):
            rest, before, last = mpmath.frac(mpmath.ldexp(2 / mpmath.pi, exponent)), 0, 1
            while (following := int(1 / rest) * last + before) < 2 ** (info.nmant + 1):
                rest, before, last = mpmath.frac(1 / rest), last, following
            angles.append(math.ldexp(last, exponent))
    return np.array(angles, dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_angles_nearest_to_multiples_of_half_pi(run, arch, dtype):
    x, names = hardest_angles(dtype), ["sine", "cosine", "tan"]
    for name, got in zip(names, run([(dtype, f"{name}(x)") for name in names], x, arch=arch)):
        assert_within(BOUNDS[name][dtype], name, got, UNARY[name](widened(x)), x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_bounded_functions_reach_their_limits_and_never_pass_them(run, arch, dtype):
    x = np.concatenate([np.linspace(-40, 40, 400001), [-np.inf, np.inf]]).astype(dtype)
    lows = {"tanh": -1, "erf": -1, "logistic": 0, "sine": -1, "cosine": -1}
    for (name, low), got in zip(lows.items(), run([(dtype, f"{name}(x)") for name in lows], x, arch=arch)):
        assert low <= np.nanmin(got) and np.nanmax(got) <= 1, name
        assert name in ("sine", "cosine") or got[-2:].tolist() == [low, 1], name


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_small_whole_powers_and_roots_are_exact(run, arch, assert_same, dtype):
    bases, exponents = (grid.ravel() for grid in np.meshgrid(np.arange(-20, 21), np.arange(6)))
    x, y = bases.astype(dtype), exponents.astype(dtype)
    power, root = run([(dtype, "power(x, y)"), (dtype, "cbrt(z)")], x, y, x * x * x, arch=arch)
    assert_same(power, (bases**exponents).astype(dtype), x, y)
    assert_same(root, x, x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_roundings_and_signs_are_exact(run, arch, assert_same, dtype):
    x = np.concatenate([sample(dtype, 200), np.arange(-9, 9, dtype=dtype) / 2, np.nextafter(np.array([0.5], dtype), 0)])
    wants = {
        "floor": np.floor(x),
        "ceil": np.ceil(x),
        "round-nearest-even": np.rint(x),
        "round-nearest-afz": np.where(abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x)),
        "sign": np.where(x == 0, x, np.sign(x)),
    }
    for want, got in zip(wants.values(), run([(dtype, f"{name}(x)") for name in wants], x, arch=arch)):
        assert_same(got, want, x)


def test_flushing_changes_only_what_is_subnormal(run):
    x, tiny = sample("f4", 2000), np.finfo("f4").smallest_normal
    for name, got in zip(UNARY, run([("f4", f"{name}(x)") for name in UNARY], x, ftz=True)):
        kept, flushed = (UNARY[name](widened(v)) for v in (x, np.where(abs(x) < tiny, x * 0, x)))
        error = np.minimum(ulps(got, kept), ulps(got, flushed))
        wrong = (error > BOUNDS[name]["f4"]) & ~(abs(got - kept) <= 2 * tiny)
        assert not wrong.any(), f"{name}({x[wrong][0]}) is {got[wrong][0]}"


def test_a_vandermonde_matrix_keeps_the_bound_and_the_special_values():
    x = sample("f4", 500)
    executable = fw.compile(f"""x = f32[{x.size}] parameter(0) counts = f32[{x.size},32] iota(), iota_dimension=1
      bases = f32[{x.size},32] broadcast(x), dimensions={{0}} r = power(bases, counts)""")
    assert "= power." not in executable.emit("loops")
    want = widened(x)[:, None] ** np.arange(32.0)
    assert_within(BOUNDS["power"]["f4"], "power", executable(x).ravel(), want.ravel(), x.repeat(32))
