"""Complex functions against a wider type or mpmath, within the bounds that docs/numerics.md states."""

import functools
import platform
import re
from pathlib import Path

import mpmath
import numpy as np
import pytest

from fusewright.passes.lower.elementwise.complexes import RULES

PAGE = (Path(__file__).parents[3] / "docs" / "numerics.md").read_text()
BOUNDS = {
    name: float(bound)
    for names, bound in re.findall(r"^\| (`[^|]+`) \| ([\d.]+)[^|]* \|$", PAGE, re.MULTILINE)
    for name in re.findall(r"`([\w-]+)`", names)
}


def log1p(z):
    return np.where(abs(z) < 1e-3, sum(-((-z) ** power) / power for power in range(1, 8)), np.log(z - complex(-1, 0)))


def logistic(z):
    """Beside a pole, 1 + exp(-z) loses more digits than a wider type has to spare."""
    values = 1 / (1 + np.exp(-z))
    with mpmath.workprec(200):
        for at in np.flatnonzero(abs(values) > 100):
            values[at] = rounded(1 / (1 + mpmath.exp(-complex(z[at]))))
    return np.where(z.real < -1000, 0, values)


def rounded(number):
    return np.longdouble(mpmath.nstr(number.real, 25)) + 1j * np.longdouble(mpmath.nstr(number.imag, 25))


# fmt: off
FUNCTIONS = {
    "acos": np.arccos, "acosh": np.arccosh, "asin": np.arcsin, "asinh": np.arcsinh, "atanh": np.arctanh,
    "cbrt": lambda z: np.cbrt(abs(z)) * np.exp(1j * (np.angle(z) / 3)), "logistic": logistic, "negate": np.negative,
    "cosh": np.cosh, "cosine": np.cos, "exponential": np.exp, "exponential-minus-one": np.expm1, "log": np.log,
    "log-plus-one": log1p, "rsqrt": lambda z: 1 / np.sqrt(z), "sign": lambda z: z / abs(z), "sine": np.sin,
    "sinh": np.sinh, "sqrt": np.sqrt, "tan": np.tan, "tanh": np.tanh,
    "log2": lambda z: np.log(z) / np.log(z.real.dtype.type(2)),
}
# fmt: on


@pytest.fixture(params=[{}, {"arch": "x86-64"}, {"target": "interpreter"}], ids=["native", "no-fma", "interpreter"])
def options(request):
    if "arch" in request.param and platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip("only x86-64 has a baseline without fused multiply-add")
    return request.param


def widened(z):
    if z.dtype == np.complex128 and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("this platform's long double is no wider than f64")
    return z.astype(np.clongdouble if z.dtype == np.complex128 else np.complex128)


def grid(parts, dtype):
    return np.stack(np.meshgrid(parts, parts), -1).astype(np.finfo(dtype).dtype).view(dtype).ravel()


def sample(dtype, seed=0):
    """Parts of every size, with both sides of each branch cut, and the floats nearest to zeros and poles."""
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 1 - info.eps, 1, 1 + info.eps, info.max]
    sizes += [np.log(info.max) + 0.25, *random.uniform(0, 3, 16), *10 ** random.uniform(-9, 3, 16)]
    sizes += list(2 ** random.uniform(info.minexp, info.maxexp, 16))
    sizes += [2, *np.pi / 2 * np.array([1, 2, 3, 4, 6, 58, 226]), np.log(info.smallest_normal) - 3]
    return grid([*sizes, *np.negative(sizes)], dtype)


def errors(got, want):
    """In epsilons of the result's modulus, or of the least normal number."""
    info = np.finfo(got.dtype)
    error = abs(got - want) / np.maximum(abs(want), info.smallest_normal) / info.eps
    return np.where(np.isfinite(want.astype(got.dtype)), np.nan_to_num(error, nan=np.inf), 0)


def assert_close(name, got, want, *inputs, condition=1):
    error = errors(got, want) / condition
    at = error.argmax()
    assert error[at] <= BOUNDS[name], f"{name}{[z[at] for z in inputs]} is {got[at]}, not {want[at]}: {error[at]:.1f}"


def test_the_page_lists_every_function():
    assert BOUNDS.keys() == RULES.keys()


@functools.cache
def unary_case(name, dtype):
    return sample(dtype), FUNCTIONS[name](widened(sample(dtype)))


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("options", [{}, {"target": "interpreter"}], ids=["native", "interpreter"])
def test_function(run, options, name, dtype):
    z, want = unary_case(name, dtype)
    (got,) = run([(dtype, f"{name}(x)")], z, **options)
    assert_close(name, got, want, z)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_modulus_and_quotient_do_not_overflow(run, options, dtype):
    tiny = grid([0, *np.finfo(dtype).smallest_subnormal * np.array([1, -3, 1000]), 0.03, -0.05], dtype)
    x, y = sample(dtype), np.random.default_rng(0).permutation(sample(dtype, seed=1))
    x, y = np.append(x, np.repeat(tiny, tiny.size)), np.append(y, np.tile(tiny, tiny.size))
    size, quotient = run([(x.real.dtype, "abs(x)"), (dtype, "divide(x, y)")], x, y, **options)
    assert_close("abs", size, abs(widened(x)), x)
    assert_close("divide", quotient, widened(x) / widened(y), x, y)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_arithmetic(run, dtype):
    x, y = sample(dtype), np.random.default_rng(0).permutation(sample(dtype, seed=1))
    a, b = widened(x), widened(y)
    fits = abs(a) * abs(b) < np.finfo(dtype).max
    wants = {"add": a + b, "subtract": a - b, "multiply": np.where(fits, a * b, np.inf)}
    wants |= {"maximum": np.maximum(a, b), "minimum": np.minimum(a, b)}
    for (name, want), got in zip(wants.items(), run([(dtype, f"{name}(x, y)") for name in wants], x, y)):
        assert_close(name, got, want, x, y)


def directions(random, count):
    """Any, and many that are on or beside an axis."""
    beside = 1j * random.choice([-1, 0, 1], count) * 10 ** random.uniform(-20, 0, count)
    axes = random.choice([1, -1, 1j, -1j], count) * (1 + beside)
    return np.where(random.random(count) < 0.5, axes, np.exp(1j * random.uniform(-4, 4, count)))


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_power(run, options, dtype):
    random, info, bases = np.random.default_rng(0), np.finfo(dtype), sample(dtype)
    near_one = 1 + directions(random, 4000) * 2 ** random.uniform(-info.nmant, 0, 4000)
    bases = np.concatenate([bases[bases != 0], near_one, directions(random, 4000)]).astype(dtype)
    count, logarithms = bases.size, np.log(widened(bases))
    # These results span the whole range, and pass it at both ends.
    spanning = random.uniform(-1.2, 1.05, count) * np.log(info.max) + 1j * random.uniform(-4, 4, count)
    exponents = [spanning / logarithms, (spanning / logarithms).real, random.integers(-9, 9, count) / 2]
    exponents += [directions(random, count) * 10 ** random.uniform(-3, 1, count) / logarithms]
    exponents += [random.choice(sample(dtype, seed=1), count)]
    x, y = np.tile(bases, len(exponents)), np.nan_to_num(np.concatenate(exponents).astype(dtype))
    product = widened(y) * np.log(widened(x))
    condition = np.where(abs(product) * info.eps < 0.01, 1 + abs(product) / 300, np.inf)
    (got,) = run([(dtype, "power(x, y)")], x, y, **options)
    want = np.exp(product)
    # An error within the bound may carry a result over the edge of the range.
    want[(np.isinf(condition) | np.isinf(got) & (abs(want) * (1 + condition * info.eps) > info.max))] = np.inf
    assert_close("power", got, want, x, y, condition=condition)
    vanishes = product.real < 1.5 * np.log(info.smallest_subnormal) - 0.01 * abs(product)
    assert (got[vanishes & (abs(product) < info.max)] == 0).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_real_power_of_a_positive_number_is_the_real_functions(run, assert_same, dtype):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    x = np.append(2 ** random.uniform(info.minexp, info.maxexp, 2000), [2, 10]).astype(dtype)
    y = np.append(random.uniform(-2, 2, 2000), [10, 3]).astype(dtype)
    (want,), (got,) = run([(dtype, "power(x, y)")], x, y), run([((x + 0j).dtype, "power(x, y)")], x + 0j, y + 0j)
    assert_same(got.real, want, x, y)
    assert not got.imag.any()


@functools.cache
def atan2_case(dtype, count=200):
    """The arguments, the result, and what it is across a branch cut that rounding could cross."""
    random, info, wide = np.random.default_rng(0), np.finfo(dtype), sample(dtype)
    x = np.concatenate([random.choice(wide, 3 * count), directions(random, 3 * count)]).astype(dtype)
    small = directions(random, x.size) * 2 ** random.uniform(-info.nmant - 4, 1, x.size)
    singular = random.choice([1j, -1j], x.size) * x
    kinds = [random.choice(wide, x.size), x * small, singular * (1 + small), singular + random.choice(wide, x.size)]
    kinds.append(x * directions(random, x.size) * random.uniform(0, 3, x.size))
    y = np.nan_to_num(np.choose(random.integers(len(kinds), size=x.size), kinds).astype(dtype))
    want, across = np.full((2, x.size), np.nan, np.clongdouble)
    for at, (a, b) in enumerate(zip(map(mpmath.mpc, x.tolist()), map(mpmath.mpc, y.tolist()))):
        with mpmath.workprec(4 * info.maxexp + 300):  # which makes the sum of squares exact
            if not (square := a * a + b * b):
                continue
            turn = (a + 1j * b) / mpmath.sqrt(square)
            turns = [turn, -turn] if square.real < 0 and abs(square.imag) < -16 * info.eps * square.real else [turn]
        with mpmath.workprec(80):
            values = [rounded(-1j * mpmath.log(turn)) for turn in turns]
        want[at], across[at] = values[0], values[-1]
    return y, x, want, across


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_atan2(run, options, dtype):
    y, x, want, across = atan2_case(dtype)
    (got,) = run([(dtype, "atan2(x, y)")], y, x, **options)
    want = np.where(abs(np.exp(1j * (got - across).real) - 1) < 1, across, want)
    wrapped = (np.pi - abs(want.real) < 16 * np.finfo(dtype).eps) & (got.real * want.real < 0)
    assert_close("atan2", got, np.where(wrapped, -want.conj(), want), y, x)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_atan2_on_the_axes(run, dtype):
    """Real arguments give the real function. Imaginary ones are on a cut, whose side is the sign of Im(x^2 + y^2)."""
    parts = grid([1e-15, 0.3, 1, 7, 1e15, -1e-15, -0.3, -1, -7, -1e15], dtype)
    y, x = parts.real, parts.imag
    (got,) = run([(dtype, "atan2(x, y)")], y.astype(dtype), x.astype(dtype))
    assert_close("atan2", got, np.arctan2(widened(y + 0j).real, x), y, x)
    for zero in (0.0, -0.0):
        a, b = (np.stack([zero * np.sign(part), part], -1).view(dtype).ravel() for part in (y, x))
        (got,), side = run([(dtype, "atan2(x, y)")], a, b), np.copysign(1, zero)
        assert_close("atan2", got, np.arctan2(widened(y + 0j).real * side, x * side), a, b)


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_zeros_infinities_and_nans_follow_c(run, target):
    names = [
        name for name, function in FUNCTIONS.items() if isinstance(function, np.ufunc) and function is not np.expm1
    ]
    z = grid([0, -0.0, 0.5, -0.5, 2, -2, 100, -100, np.inf, -np.inf, np.nan], "c8")
    for name, got in zip(names, run([("c8", f"{name}(x)") for name in names], z, target=target)):
        got, want = got.view("f4"), FUNCTIONS[name](z).view("f4")
        is_open = np.repeat(np.isnan(want.view("c8")), 2)  # C leaves the other part's sign open
        got, want = (np.where(is_open, abs(part), part) for part in (got, want))
        np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-37, err_msg=name)


def test_division_by_zero_and_infinity(run):
    x = np.array([1 + 1j, 1 - 1j, complex(np.inf, np.inf), 0], "c8")
    y = np.array([0, complex(np.inf, np.inf), 1, 0], "c8")
    (got,) = run([("c8", "divide(x, y)")], x, y)
    np.testing.assert_array_equal(got.view("f4"), [np.inf, np.inf, 0, 0, np.inf, np.inf, np.nan, np.nan])


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_a_quotient_does_not_depend_on_its_neighbours(run, assert_same, dtype):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    x, y = (directions(random, 403).astype(dtype) for _ in range(2))
    y[1::8] = 0
    (alone,) = run([(dtype, "divide(x, y)")], x, y)
    x[::4], y[2::4] = info.max, info.smallest_subnormal
    (mixed,) = run([(dtype, "divide(x, y)")], x, y)
    assert_same(mixed[1::2].copy().view(info.dtype), alone[1::2].copy().view(info.dtype))
    assert_close("divide", mixed[::2], widened(x[::2]) / widened(y[::2]), x[::2], y[::2])


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_a_real_divisor_divides_each_part(run, dtype):
    x = directions(np.random.default_rng(0), 64).astype(dtype) + 0.5
    x[2] = complex(np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max)
    y = np.resize([3, -7, 0.0, -0.0], 64).astype(dtype)
    (got,) = run([(dtype, "divide(x, y)")], x, y)
    np.testing.assert_array_equal([got.real, got.imag], [x.real / y.real, x.imag / y.real])


def test_an_infinite_part_beats_a_nan(run):
    x = np.array([complex(np.nan, np.inf), complex(-np.inf, np.nan), 2, complex(np.nan, 1)], "c8")
    y = np.array([1 + 1j, 1 + 1j, complex(np.nan, np.inf), 1], "c8")
    size, quotient = run([("f4", "abs(x)"), ("c8", "divide(x, y)")], x, y)
    np.testing.assert_array_equal([size, abs(quotient)], [[np.inf, np.inf, 2, np.nan], [np.inf, np.inf, 0, np.nan]])


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_exp2(run, options, dtype):
    z = sample(dtype)
    z = z[(abs(z.imag) < 1000) & (z.real < np.finfo(dtype).maxexp - 1)]
    (got,) = run([(dtype, "exp2(x)")], z, **options)
    want = np.exp2(widened(z).real) * np.exp(1j * widened(z).imag * np.log(np.longdouble(2)))
    assert_close("exp2", got, want, z, condition=1 + abs(z.imag))
