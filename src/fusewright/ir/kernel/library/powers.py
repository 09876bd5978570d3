"""Powers and roots."""

from __future__ import annotations

import math
from typing import NamedTuple

from fusewright.ir.kernel.library import coefficients
from fusewright.ir.kernel.library.exponentials import LN2, scaled_exp, vanishing_exponent
from fusewright.ir.kernel.library.floats import (
    bits_of,
    decompose,
    format_of,
    nearest_integer,
    polynomial,
    power_of_two,
    upper_half,
)
from fusewright.ir.kernel.library.registry import function
from fusewright.ir.kernel.scalar import Scalar


class _Long(NamedTuple):
    """head + tail: half as many digits again as a float has. The head is short, so heads multiply exactly."""

    head: Scalar
    tail: Scalar


def _long_sum(large: Scalar, *smaller: Scalar) -> _Long:
    head = upper_half(sum(smaller, large))
    return _Long(head, sum(smaller, large - head))


def _long_product(a: _Long, b: _Long) -> tuple[Scalar, Scalar]:
    return a.head * b.head, (a.head + a.tail).multiply_add(b.tail, a.tail * b.head)


def _long_log2(x: Scalar) -> _Long:
    """k + 2 / (3 ln 2) * s * (3 + s^2 + 3 s^4 / 5 + ...), where x = m * 2^k and s = (m - 1) / (m + 1)."""
    m, k = decompose(x)
    above, below = _long_sum(m.like(1), m), m - 1
    reciprocal = 1 / (m + 1)
    rough = below * reciprocal
    head = upper_half(rough)
    s = _Long(head, (-head).multiply_add(above.tail, (-head).multiply_add(above.head, below)) * reciprocal)
    square = rough * rough
    higher = (square * square).multiply_add(polynomial(square, coefficients.LONG_LOG), s.tail * (head + rough))
    series = _long_sum(*_long_product(s, _long_sum(m.like(3), head * head, higher)))
    factor = _Long(*(x.like(part) for part in coefficients.LONG_LOG_FACTOR[x.dtype.bits]))
    return _long_sum(k, *_long_product(series, factor))


@function(cost=118)
def power(x: Scalar, y: Scalar) -> Scalar:
    """2^(y log2 |x|), with IEEE's special cases."""
    form, size = format_of(x.dtype), abs(x)
    saturating = 2.0 ** (form.mantissa + form.exponent + 2)  # even, and enough to take any x but 1 out of range
    y = y.at_least(-saturating).at_most(saturating)
    large, small = _long_product(_long_sum(y), _long_log2(size))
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


@function(cost=18)
def hypot(x: Scalar, y: Scalar) -> Scalar:
    """sqrt(x^2 + y^2), scaled so that the squares stay in range. An infinity beats a NaN."""
    bias = format_of(x.dtype).bias
    x, y = abs(x), abs(y)
    larger, edge, step = x.at_least(y), 2.0 ** (bias // 3), 2.0 ** (3 * bias // 4)
    scale = (larger > edge).select(1 / step, (larger < 1 / edge).select(step, x.like(1)))
    a, b = x * scale, y * scale
    return (x.equal(math.inf) | y.equal(math.inf)).select(math.inf, a.multiply_add(a, b * b).op("sqrt") / scale)
