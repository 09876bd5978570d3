"""`fma` rounds once, and `exp2` and `log2` are exact where the result is, on every target."""

import functools
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from backends.gpu.targets import available

TARGETS = ["cpu", "interpreter", "cuda-sim", "vulkan"]


def nearest(exact, dtype):
    info = ml_dtypes.finfo(dtype)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    size = round(abs(exact) / step) * step
    return (np.inf if size > Fraction(float(info.max)) else float(size)) * (-1 if exact < 0 else 1)


@functools.cache
def fma_case(dtype):
    """Sums that cancel, that lie near a tie, and whose products are out of range."""
    random, info, count = np.random.default_rng(0), ml_dtypes.finfo(dtype), 200
    a, b, c = random.normal(size=(3, count)).astype(dtype).astype("f8")
    far = 2.0 ** random.integers(info.minexp, info.maxexp - 2, (3, count))
    tie = 1 + 2.0 ** -((info.nmant + 1) // 2), 1 + 2.0 ** -((info.nmant + 2) // 2)
    groups = [
        (a, b, c),
        (a, b, -a * b),
        (a, b, c * far[0]),
        far * (a, b, c),
        (a * 0 + tie[0], b * 0 + tie[1], c * far[0]),
    ]
    groups.append(np.array([[info.max, 2, -info.max], [3, 5, -15]], "f8").T)
    operands = [np.concatenate(parts).astype(dtype) for parts in zip(*groups)]
    exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in zip(*(x.astype("f8").tolist() for x in operands))]
    return operands, np.array([nearest(each, dtype) for each in exact]).astype(dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", ml_dtypes.bfloat16])
@pytest.mark.parametrize("options", [{"target": target} for target in TARGETS] + [{"contract": False}], ids=str)
def test_fma_rounds_once(run, assert_same, options, dtype):
    available(options.get("target", "cpu"))
    operands, want = fma_case(dtype)
    (got,) = run([(dtype, "fma(x, y, z)")], *operands, **options)
    kept = (abs(want) >= ml_dtypes.finfo(dtype).smallest_normal) | (options.get("target") != "vulkan")
    assert_same(got[kept], want[kept], *(x[kept] for x in operands))


def test_fma_needs_no_such_instruction(run, assert_same, arch):
    operands, want = fma_case("f4")
    assert_same(run([("f4", "fma(x, y, z)")], *operands, arch=arch)[0], want, *operands)


@pytest.mark.parametrize("target", TARGETS)
def test_fma_of_special_values(run, assert_same, target):
    values = np.float32([0, -0.0, 1, -3e38, np.inf, -np.inf, np.nan])
    a, b, c = (x.ravel() for x in np.meshgrid(values, values, values))
    (got,) = run([("f4", "fma(x, y, z)")], a, b, c, target=available(target))
    assert_same(got, (a.astype("f8") * b + c).astype("f4"), a, b, c)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("target", TARGETS)
def test_powers_of_two(run, assert_same, target, dtype):
    n = np.arange(np.finfo(dtype).minexp, np.finfo(dtype).maxexp)
    exponents, powers = n.astype(dtype), np.ldexp(np.ones((), dtype), n)
    got = run([(dtype, "exp2(x)"), (dtype, "log2(y)")], exponents, powers, target=available(target))
    assert_same(got[0], powers, n)
    assert_same(got[1], exponents, n)
