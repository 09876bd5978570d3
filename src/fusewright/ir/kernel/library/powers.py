"""Powers and roots."""

from __future__ import annotations

import math

from fusewright.ir.kernel.library import coefficients
from fusewright.ir.kernel.library.exponentials import LN2, scaled_exp, vanishing_exponent
from fusewright.ir.kernel.library.floats import (
    bits_of,
    decompose,
    format_of,
    nearest_integer,
    polynomial,
    power_of_two,
)
from fusewright.ir.kernel.library.long_floats import long_log2, long_product, long_sum
from fusewright.ir.kernel.library.registry import function
from fusewright.ir.kernel.scalar import Scalar


@function(cost=118)
def power(x: Scalar, y: Scalar) -> Scalar:
    """2^(y log2 |x|), with IEEE's special cases."""
    form, size = format_of(x.dtype), abs(x)
    saturating = 2.0 ** (form.mantissa + form.exponent + 2)  # even, and enough to take any x but 1 out of range
    y = y.at_least(-saturating).at_most(saturating)
    large, small = long_product(long_sum(y), long_log2(size))
    zero, infinite = size.equal(0), size.equal(math.inf)
    total = (zero | infinite).select(y * zero.select(-math.inf, size), large + small)
    limit = vanishing_exponent(x)
    n, twice_biased = nearest_integer(total.at_least(-limit).at_most(limit), 1, 2 * form.bias)
    result = scaled_exp((abs(total) > limit).select(0, (large - n + small) * LN2), twice_biased)

    whole, half = y.op("truncate").equal(y), y * 0.5
    result = (whole & half.op("truncate").not_equal(half) & (bits_of(x) < 0)).select(-result, result)
    result = (x.is_nan() | (x < 0) & ~infinite & ~whole).select(math.nan, result)
    return (y.equal(0) | x.equal(1)).select(1, result)


@function(cost=2)
def rsqrt(x: Scalar) -> Scalar:
    return 1 / x.op("sqrt")


@function(cost=37)
def cbrt(x: Scalar) -> Scalar:
    """Newton's method on |x| / 8^n, from a polynomial's guess."""
    size, bias = abs(x), format_of(x.dtype).bias
    m, k = decompose(size)
    n, biased = nearest_integer(k, 1 / 3, bias)
    left = n.multiply_add(-3, k)  # -1, 0 or 1
    cube = m * polynomial(left, {x.dtype.bits: (1, 0.75, 0.25)})  # which is 2^left at those points
    root = polynomial(cube, coefficients.CBRT)
    for _ in range(2 if x.dtype.bits == 32 else 3):
        root = (cube / (root * root) - root).multiply_add(1 / 3, root)
    root = (root * power_of_two(biased, x.dtype)).copy_sign(x)
    return ((size > 0) & (size < math.inf)).select(root, x + x)  # the sum flushes a subnormal that compared as zero


@function(cost=16)
def hypot(x: Scalar, y: Scalar) -> Scalar:
    """sqrt(x^2 + y^2), in units of a power of two near the larger. An infinity beats a NaN."""
    form = format_of(x.dtype)
    larger = x.like(form.smallest_normal).at_least(abs(x)).at_least(abs(y))
    unit = bits_of(larger.at_most(1 / form.smallest_normal)) & form.exponent_mask
    scale = ((2 * form.bias << form.mantissa) - unit).bitcast(x.dtype)
    a, b = x * scale, y * scale
    return larger.equal(math.inf).select(larger, a.multiply_add(a, b * b).op("sqrt") * unit.bitcast(x.dtype))
