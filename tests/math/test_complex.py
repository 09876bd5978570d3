"""Complex functions against NumPy's in a wider type. An error is measured against the modulus of the result."""

import numpy as np
import pytest

BOUND = 6  # in units of the type's epsilon


def log1p(z):
    return np.where(abs(z) < 1e-3, sum(-((-z) ** power) / power for power in range(1, 8)), np.log(z - complex(-1, 0)))


# fmt: off
FUNCTIONS = {
    "acos": np.arccos, "acosh": np.arccosh, "asin": np.arcsin, "asinh": np.arcsinh, "atanh": np.arctanh,
    "cosh": np.cosh, "cosine": np.cos, "exponential": np.exp, "exponential-minus-one": np.expm1, "log": np.log,
    "log-plus-one": log1p, "rsqrt": lambda z: 1 / np.sqrt(z), "sign": lambda z: z / abs(z), "sine": np.sin,
    "sinh": np.sinh, "sqrt": np.sqrt, "tan": np.tan, "tanh": np.tanh,
}
# fmt: on


def widened(z):
    if z.dtype == np.complex128 and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("this platform's long double is no wider than f64")
    return z.astype(np.clongdouble if z.dtype == np.complex128 else np.complex128)


def grid(parts, dtype):
    return np.stack(np.meshgrid(parts, parts), -1).astype(np.finfo(dtype).dtype).view(dtype).ravel()


def sample(dtype, seed=0):
    """Parts of every size, with both sides of each branch cut."""
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 1 - info.eps, 1, 1 + info.eps, info.max]
    sizes += [np.log(info.max) + 0.25, *random.uniform(0, 3, 16), *10 ** random.uniform(-9, 3, 16)]
    sizes += list(2 ** random.uniform(info.minexp, info.maxexp, 16))
    return grid([*sizes, *np.negative(sizes)], dtype)


def assert_close(name, got, want, *inputs, bound=BOUND):
    info = np.finfo(got.dtype)
    error = abs(got - want) / np.maximum(abs(want), info.smallest_normal) / info.eps
    error = np.where(np.isfinite(want.astype(got.dtype)), np.nan_to_num(error, nan=np.inf), 0)
    at = (error / bound).argmax()
    assert (error <= bound).all(), f"{name}{[z[at] for z in inputs]} is {got[at]}, not {want[at]}: {error[at]:.1f} eps"


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(run, name, dtype):
    z = sample(dtype)
    (got,) = run([(dtype, f"{name}(x)")], z)
    assert_close(name, got, FUNCTIONS[name](widened(z)), z)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_modulus_and_quotient_do_not_overflow(run, dtype):
    x, y = sample(dtype), np.random.default_rng(0).permutation(sample(dtype, seed=1))
    size, quotient = run([(x.real.dtype, "abs(x)"), (dtype, "divide(x, y)")], x, y)
    assert_close("abs", size, abs(widened(x)), x)
    assert_close("divide", quotient, widened(x) / widened(y), x, y)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_composite_functions(run, dtype):
    """These are ill-conditioned in places, so they are tried on moderate values with a looser bound."""
    x, y = np.random.default_rng(0).uniform(-2, 2, (2, 1000)).astype(np.finfo(dtype).dtype).view(dtype)
    a, b = widened(x), widened(y)
    wants = {
        "power(x, y)": a**b,
        "atan2(x, y)": -1j * np.log((b + 1j * a) / np.sqrt(a * a + b * b)),
        "logistic(x)": 1 / (1 + np.exp(-a)),
        "multiply(x, y)": a * b,
    }
    for (call, want), got in zip(wants.items(), run([(dtype, call) for call in wants], x, y)):
        assert_close(call, got, want, x, y, bound=40)


@pytest.mark.parametrize("name", ["sqrt", "log", "exponential", "tanh", "cosh", "sinh", "asin", "acos", "atanh"])
def test_zeros_and_infinities_follow_c(run, name):
    z = grid([0, -0.0, 1, -1, 2, -2, np.inf, -np.inf], "c8")
    (got,), want = run([("c8", f"{name}(x)")], z), FUNCTIONS[name](z)
    defined = ~np.isnan(want)
    np.testing.assert_allclose(got[defined].view("f4"), want[defined].view("f4"), rtol=1e-6)
    assert np.isnan(got[~defined]).all()


def test_division_by_zero_and_infinity(run):
    x = np.array([1 + 1j, 1 - 1j, complex(np.inf, np.inf), 0], "c8")
    y = np.array([0, complex(np.inf, np.inf), 1, 0], "c8")
    (got,) = run([("c8", "divide(x, y)")], x, y)
    np.testing.assert_array_equal(got.view("f4"), [np.inf, np.inf, 0, 0, np.inf, np.inf, np.nan, np.nan])
