import cmath
import itertools
import math

import ml_dtypes
import numpy as np
import pytest

from fusewright.ir.graph.dtypes import BY_NAME

INF, NAN = math.inf, math.nan


def spelt(values):
    """Tells -0 from 0, and lets NaN equal itself."""
    return [repr(float(value)) for value in values]


def truncated_quotient(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


INTEGER_RULES = {
    "add": lambda x, y, bits: x + y,
    "multiply": lambda x, y, bits: x * y,
    "maximum": lambda x, y, bits: max(x, y),
    "xor": lambda x, y, bits: x ^ y,
    "mulhi": lambda x, y, bits: x * y >> bits,
    "divide": lambda x, y, bits: truncated_quotient(x, y) if y else -1,
    "remainder": lambda x, y, bits: x - truncated_quotient(x, y) * y if y else x,
    "power": lambda x, y, bits: pow(x, abs(y), 2**bits) if y >= 0 or abs(x) == 1 else 0,
    "shift-left": lambda x, y, bits: x << min(y % 2**bits, bits),
    "shift-right-logical": lambda x, y, bits: x % 2**bits >> min(y % 2**bits, bits),
    "shift-right-arithmetic": lambda x, y, bits: (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1) >> y % 2**bits,
    "popcnt": lambda x, y, bits: (x % 2**bits).bit_count(),
    "count-leading-zeros": lambda x, y, bits: bits - (x % 2**bits).bit_length(),
    "abs": lambda x, y, bits: abs(x),
    "not": lambda x, y, bits: ~x,
}


@pytest.mark.parametrize("name", ["s4", "u4", "s8", "u32", "s64", "u64"])
def test_integers_against_python(evaluate, name):
    dtype = BY_NAME[name]
    low = -(2 ** (dtype.bits - 1)) if dtype.is_signed else 0

    def wrap(value):
        return (value - low) % 2**dtype.bits + low

    values = [wrap(value) for value in (0, 1, 2, 3, -1, -2, low, low - 1, dtype.bits - 1, dtype.bits)]
    pairs = list(itertools.product(values, values))
    x, y = np.array(pairs, dtype.numpy).T
    for opcode, reference in INTEGER_RULES.items():
        operands = "x" if opcode in ("popcnt", "count-leading-zeros", "abs", "not") else "x, y"
        got = evaluate(f"{opcode}({operands})", x=x, y=y).tolist()
        assert got == [wrap(reference(*pair, dtype.bits)) for pair in pairs], opcode


FUNCTIONS = {name: getattr(cmath, name) for name in ["log", "sqrt", "tan", "asin", "acos", "sinh", "cosh", "tanh"]} | {
    "asinh": cmath.asinh,
    "atanh": cmath.atanh,
    "sine": cmath.sin,
    "cosine": cmath.cos,
    "exponential": cmath.exp,
    "exponential-minus-one": lambda z: cmath.exp(z) - 1,
    "log-plus-one": lambda z: cmath.log(1 + z),
    "logistic": lambda z: 1 / (1 + cmath.exp(-z)),
    "rsqrt": lambda z: z**-0.5,
    "cbrt": lambda z: z ** (1 / 3),
    "sign": lambda z: z / abs(z),
}


@pytest.mark.parametrize("opcode", FUNCTIONS)
def test_functions_against_python(evaluate, opcode):
    for x in ([0.125, 0.75], [0.25 - 0.125j, -3 + 2j]):
        np.testing.assert_allclose(evaluate(f"{opcode}(x)", x=x), [FUNCTIONS[opcode](z) for z in x], rtol=1e-14)


@pytest.mark.parametrize(
    ("operation", "x", "y", "want"),
    [
        ("maximum(x, y)", [-0.0, 0.0, NAN, 1], [0.0, -0.0, 1, NAN], [0.0, 0.0, NAN, NAN]),
        ("minimum(x, y)", [-0.0, 0.0, NAN, 1], [0.0, -0.0, 1, NAN], [-0.0, -0.0, NAN, NAN]),
        ("power(x, y)", [-INF, -0.0, 1, -2], [0.5, 0.5, NAN, 3], [INF, 0.0, 1, -8]),
        ("clamp(y, x, negate(y))", [0, NAN], [1, -1], [-1, NAN]),
        ("round-nearest-afz(x)", [0.49999997, -0.3, 2.5, INF], 0, [0.0, -0.0, 3, INF]),
        ("sign(x)", [-0.0, NAN, -3], 0, [-0.0, NAN, -1]),
        ("erf(x)", [-0.0, INF], 0, [-0.0, 1]),
        ("compare(x, y), direction=LT, type=TOTALORDER", [-0.0, INF, -NAN], [0.0, NAN, -INF], [1, 1, 1]),
        ("compare(x, y), direction=LT, order=TOTAL", [-0.0, INF, -NAN], [0.0, NAN, -INF], [1, 1, 1]),
        ("compare(x, y), direction=LT, order=PARTIAL", [-0.0, INF, -NAN], [0.0, NAN, -INF], [0, 0, 0]),
        ("compare(x, y), direction=LT", [-0.0, INF, -NAN], [0.0, NAN, -INF], [0, 0, 0]),
        (
            "reduce-precision(x), exponent_bits=5, mantissa_bits=10",
            [2049, 2051, 65520, -1e-5],
            0,
            [2048, 2052, INF, -0.0],
        ),
    ],
)
def test_special_values(evaluate, operation, x, y, want):
    assert spelt(evaluate(operation, x=np.float32(x), y=np.float32(y))) == spelt(want)


def test_conversion_to_an_integer_saturates(evaluate):
    x = [NAN, -INF, -0.9, 2.0**63, 1e30]
    assert evaluate("s64[5] convert(x)", x=x).tolist() == [0, -(2**63), 0, 2**63 - 1, 2**63 - 1]
    assert evaluate("u64[5] convert(x)", x=x).tolist() == [0, 0, 0, 2**63, 2**64 - 1]
    assert evaluate("s4[5] convert(x)", x=x).tolist() == [0, -8, 0, 7, 7]


def test_conversion_to_a_narrow_float_rounds_once(evaluate):
    tie = 1 + 2**-8
    assert evaluate("bf16[3] convert(x)", x=[tie, tie + 2**-40, 1e300]).tolist() == [1, 1 + 2**-7, INF]
    tie = 2**60 + 2**52
    assert evaluate("bf16[2] convert(x)", x=[tie, -tie - 1]).tolist() == [2**60, -(2**60) - 2**53]


def test_narrow_floats_round_after_each_op(evaluate):
    x, y = np.array([256, 1], ml_dtypes.bfloat16)
    assert evaluate("add(add(x, y), y)", x=x, y=y) == 256


@pytest.mark.parametrize(("name", "nan"), [("f32", 0x7F801234), ("bf16", 0x7F81), ("f16", 0x7C01)])
def test_negate_and_abs_touch_only_the_sign(evaluate, name, nan):
    dtype = BY_NAME[name]
    x = np.array(nan, f"u{dtype.itemsize}").view(dtype.numpy)
    assert evaluate(f"u{dtype.bits}[] bitcast-convert(negate(x))", x=x) == nan + 2 ** (dtype.bits - 1)
    assert evaluate("abs(negate(x))", x=x).tobytes() == x.tobytes()


def test_ftz_flushes_f32_arithmetic_but_not_moves(evaluate):
    x, y = np.float32([2.0**-130, -(2.0**-100)]), np.float32([2.0**20, 2.0**-30])
    assert spelt(evaluate("multiply(x, y)", x=x, y=y)) == spelt([2.0**-110, -(2.0**-130)])
    assert spelt(evaluate("multiply(x, y)", x=x, y=y, ftz=True)) == spelt([0.0, -0.0])
    assert evaluate("reverse(x), dimensions={0}", x=x, ftz=True)[1] == 2.0**-130
    assert evaluate("add(x, x)", x=5e-324, ftz=True) == 1e-323
