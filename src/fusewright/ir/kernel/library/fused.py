"""A multiply and an add that round once, for a target that does not promise that."""

from __future__ import annotations

import math

from fusewright.ir.graph.dtypes import S32, signed
from fusewright.ir.kernel.library.floats import bits_of, decompose, format_of, power_of_two
from fusewright.ir.kernel.library.registry import function
from fusewright.ir.kernel.scalar import Scalar


def _two_sum(x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
    """The rounded sum, and what it lacks."""
    total = x + y
    y_part = total - x
    return total, (x - (total - y_part)) + (y - y_part)


def sum_rounded_to_odd(x: Scalar, y: Scalar) -> Scalar:
    """An inexact sum ends in a 1 bit, so that rounding it on to fewer bits gives what rounding the exact sum would."""
    total, error = _two_sum(x, y)
    bits = bits_of(total)
    truncated = ((bits ^ bits_of(error)) < 0).select(bits - 1, bits)
    return (abs(error) > 0).select((truncated | 1).bitcast(x.dtype), total)


def _halves(x: Scalar) -> tuple[Scalar, Scalar]:
    scaled = x * (2.0 ** (format_of(x.dtype).mantissa // 2 + 1) + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _scaled(x: Scalar, exponent: Scalar) -> Scalar:
    """By 2 to a whole power of the normal range."""
    biased = (exponent + format_of(x.dtype).bias).convert(S32).convert(signed(x.dtype.bits))
    return x * power_of_two(biased, x.dtype)


@function(cost=135)
def emulated_fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """Boldo and Melquiond's way, on operands scaled to near 1. Only a subnormal result is rounded twice."""
    form = format_of(a.dtype)
    (ma, ka), (mb, kb), (mc, kc) = (decompose(abs(x)) for x in (a, b, c))
    x, y, k = ma.copy_sign(a), mb.copy_sign(b), ka + kb
    reach = 2 * form.mantissa + 8  # an addend further below the product only breaks ties, and one above it stays
    addend = c.equal(0).select(c, _scaled(mc.copy_sign(c), (kc - k).at_least(-reach).at_most(reach)))
    product, (x_high, x_low), (y_high, y_low) = x * y, _halves(x), _halves(y)
    product_error = x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
    total, total_error = _two_sum(addend, product)
    k = k.at_least(2 - 2 * form.bias).at_most(2 * form.bias)
    half = (k * 0.5).op("floor")
    result = _scaled(_scaled(total + sum_rounded_to_odd(total_error, product_error), half), k - half)
    has_finite_factors = (abs(a) < math.inf) & (abs(b) < math.inf)
    is_swamped = ~(abs(c) < math.inf) | c.not_equal(0) & (kc - ka - kb > reach)
    return (has_finite_factors & a.not_equal(0) & b.not_equal(0)).select(is_swamped.select(c, result), a * b + c)
