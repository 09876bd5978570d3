"""log, log2 and log1p, and the inverse hyperbolic functions."""

from __future__ import annotations

import math

from fusewright.ir.kernel.library import coefficients
from fusewright.ir.kernel.library.exponentials import LN2
from fusewright.ir.kernel.library.floats import binade, bits_of, decompose, exponent_of, format_of, polynomial
from fusewright.ir.kernel.library.registry import function
from fusewright.ir.kernel.scalar import Scalar


def _log1p_near_zero(f: Scalar) -> Scalar:
    """2 atanh(s) for s = f / (2 + f). As 2s = f - s f, the leading term is exact and the quotient only corrects it."""
    s = f / (f + 2)
    square = s * s
    return (-s).multiply_add((-square).multiply_add(polynomial(square, coefficients.LOG), f), f)


def _in_domain(x: Scalar, pole: float, logarithm: Scalar) -> Scalar:
    outside = (x < pole).select(math.nan, x.equal(pole).select(-math.inf, x))
    return ((x > pole) & (x < math.inf)).select(logarithm, outside)


@function(cost=28)
def log(x: Scalar) -> Scalar:
    m, k = decompose(x)
    return _in_domain(x, 0, k.multiply_add(LN2, _log1p_near_zero(m - 1)))


@function(cost=28)
def log2(x: Scalar) -> Scalar:
    """Exact at powers of two."""
    m, k = decompose(x)
    return _in_domain(x, 0, _log1p_near_zero(m - 1).multiply_add(1 / LN2, k))


@function(cost=29)
def log1p(x: Scalar) -> Scalar:
    """1 + x, rounded, only chooses k. Then f = (1 + x) / 2^k - 1 is found from x itself."""
    field = binade(x + 1)
    quadruple = (bits_of(x.like(4)) - field).bitcast(x.dtype)  # of 2^-k, which itself may be subnormal
    f = (x * quadruple).multiply_add(0.25, -quadruple.multiply_add(-0.25, 1))
    # Here and above, what is added to a zero is -0.0, which keeps its sign.
    return _in_domain(x, -1, exponent_of(-field, x.dtype).multiply_add(-LN2, _log1p_near_zero(f)))


def _log1p_or_doubled(size: Scalar, excess: Scalar) -> Scalar:
    """log1p(excess); or, where the size is too large to square and that is all the same, log(2 * size)."""
    huge = size > 2.0 ** (format_of(size.dtype).mantissa + 2)
    return huge.select(size, excess).op("log1p") + huge.select(size.like(LN2), 0)


@function(cost=41)
def asinh(x: Scalar) -> Scalar:
    size, square = abs(x), x * x
    return _log1p_or_doubled(size, size + square / ((square + 1).op("sqrt") + 1)).copy_sign(x)


@function(cost=41)
def acosh(x: Scalar) -> Scalar:
    above = x - 1
    return (x < 1).select(math.nan, _log1p_or_doubled(x, above + above.multiply_add(above, above + above).op("sqrt")))


@function(cost=35)
def atanh(x: Scalar) -> Scalar:
    size = abs(x)
    return (((size + size) / (1 - size)).op("log1p") * 0.5).copy_sign(x)
