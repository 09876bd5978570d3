"""Functions of floats whose results are exact: fmod, and rounding half away from zero."""

from __future__ import annotations

import math

from fusewright.ir.graph.dtypes import unsigned
from fusewright.ir.kernel.library.floats import bits_of, format_of, power_of_two, upper_half
from fusewright.ir.kernel.library.registry import function
from fusewright.ir.kernel.scalar import Scalar, Variable


@function(cost=3)
def round_away(x: Scalar) -> Scalar:
    """Adding a whole half would carry the float just below 0.5 up to 1."""
    almost_half = 0.5 - 2.0 ** -(format_of(x.dtype).mantissa + 2)
    return (x + x.like(almost_half).copy_sign(x)).op("truncate")


@function(cost=24, trips=188)  # an f64's exponents span 2,046 bits, and a trip takes 11
def fmod(x: Scalar, y: Scalar) -> Scalar:
    """A short quotient times each half of the divisor is exact. It may be one too large, having been rounded."""
    dividend, divisor = abs(x), abs(y)
    quotient = (dividend / divisor).op("truncate")
    head = upper_half(divisor)
    left = quotient.multiply_add(head - divisor, (-quotient).multiply_add(head, dividend))
    left = (left < 0).select(left + divisor, left)
    long = (quotient >= 2.0 ** ((format_of(x.dtype).mantissa + 1) // 2)) & (dividend < math.inf) & (divisor > 0)
    left = long.op("long_fmod", left, dividend, divisor, dtype=x.dtype)
    return (dividend < divisor).select(x, left.copy_sign(x))


@function(cost=1, rare=True)
def long_fmod(_needed: Scalar, _usual: Scalar, dividend: Scalar, divisor: Scalar) -> Scalar:
    """Long division of the significands, by as many bits at a time as a word has to spare."""
    dtype, mantissa = dividend.dtype, format_of(dividend.dtype).mantissa
    (digits, exponent), (modulus, least) = _fields(dividend), _fields(divisor)
    left, gap = Variable(digits.op("remainder", modulus)), Variable(exponent - least)
    with dividend.builder.repeat_while(lambda: gap.get().not_equal(0).value):
        step = gap.get().op("minimum", dtype.bits - mantissa - 1)
        left.set((left.get() << step).op("remainder", modulus))
        gap.set(gap.get() - step)
    return bits_of(left.get()).convert(dtype) * 2.0**-mantissa * power_of_two(least, dtype)


def _fields(size: Scalar) -> tuple[Scalar, Scalar]:
    """The whole significand and the biased exponent, which is 1 for a subnormal."""
    mantissa = format_of(size.dtype).mantissa
    bits = size.bitcast(unsigned(size.dtype.bits))
    exponent = (bits >> mantissa).op("maximum", 1)
    return bits - (exponent - 1 << mantissa), exponent
