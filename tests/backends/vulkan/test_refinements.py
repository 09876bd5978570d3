"""Refined quotients and roots as a GPU computes them: with a true fma, from estimates that are off.

Lavapipe has neither, so they run on the CPU, in the place of two other functions of the library.
"""

import numpy as np
import pytest
from programs import program

import fusewright as fw
from fusewright.ir.kernel import ir, library
from fusewright.ir.kernel.builder import build_block
from fusewright.ir.kernel.scalar import Scalar

STAND_INS = {"atan2": "refined_divide", "cbrt": "refined_sqrt"}
ESTIMATES = {"rough_reciprocal": lambda x: x.like(1) / x, "rough_rsqrt": lambda x: x.like(1) / x.op("sqrt")}


@pytest.fixture(scope="module", autouse=True)
def true_fma():
    text = program("x = f32[] parameter(0)\ny = f32[] parameter(1)\nr = add(multiply(x, x), y)")
    if fw.compile(text)(np.float32(1 + 2**-12), np.float32(-1 - 2**-11)) == 0:
        pytest.skip("this processor has no fused multiply-add")


def refine(monkeypatch, x, y, is_fused, error):
    real = library.definition

    def definition(op):
        if op.opcode in STAND_INS:
            return real(ir.Op(STAND_INS[op.opcode], op.dtype, op.args, is_fused))
        if op.opcode not in ESTIMATES:
            return real(op)

        def write(builder, params):
            return [(ESTIMATES[op.opcode](Scalar(builder, params[0])) * (1 + error)).value]

        return library.Definition(build_block([op.dtype], write), rare=False)

    monkeypatch.setattr(library, "definition", definition)
    shape = f"f{8 * x.itemsize}[{x.size}]"
    text = program(f"x = {shape} parameter(0)\ny = {shape} parameter(1)\nr = tuple(atan2(x, y), cbrt(x))")
    return fw.compile(text, cache=False)(x, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("is_fused", "error"), [(True, 2**-22), (True, -(2**-22)), (False, 2**-22)])
def test_results_are_exact_if_they_can_be_and_nearly_always_the_nearest(monkeypatch, dtype, is_fused, error):
    info, generator = np.finfo(dtype), np.random.default_rng(0)
    special = np.array([0, -0.0, info.smallest_subnormal, info.tiny, 1, -3, 49, info.max, np.inf, np.nan], dtype)
    whole, divisors = generator.integers(1, 4000, (2, 5000)).astype(dtype)
    anything = generator.integers(0, 256, (2, 50_000 * info.bits // 8), np.uint8).view(dtype)
    pairs = np.repeat(special, special.size), np.tile(special, special.size)
    x, y = np.concatenate([(whole * divisors, divisors), (whole * whole, whole), pairs, anything], axis=1)
    quotient, root = refine(monkeypatch, x, y, is_fused, error)
    np.testing.assert_array_equal(quotient[: whole.size], whole)
    np.testing.assert_array_equal(root[whole.size : 2 * whole.size], whole)
    with np.errstate(all="ignore"):
        for got, wanted in ((quotient, x / y), (root, np.sqrt(x))):
            is_number = ~np.isnan(wanted)
            np.testing.assert_array_equal(np.isnan(got), ~is_number)
            np.testing.assert_array_equal(np.signbit(got[is_number]), np.signbit(wanted[is_number]))
            np.testing.assert_array_max_ulp(got[is_number], wanted[is_number], 1)
            assert np.mean((got != wanted)[abs(wanted) >= info.tiny]) < 1e-3
