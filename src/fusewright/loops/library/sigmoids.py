"""tanh, logistic and erf. Each is one quotient, whose rounding errors fade as it nears its limit."""

from __future__ import annotations

from fusewright.loops.library import coefficients
from fusewright.loops.library.exponentials import LN2, reduce_by_ln2, vanishing_exponent
from fusewright.loops.library.floats import format_of, horner, nearest_integer, polynomial, power_of_two
from fusewright.loops.library.registry import function
from fusewright.loops.scalar import Scalar


def _coth_series(r: Scalar, scale: float, factor: float) -> Scalar:
    """factor * s coth s at s = scale * r, for |s| <= ln 2 / 4. Both numbers are powers of two, but for their sign."""
    series = (1, *coefficients.COTH[r.dtype.bits])
    return horner(r * r, [term * factor * scale ** (2 * power) for power, term in enumerate(series)])


@function(cost=19)
def tanh(x: Scalar) -> Scalar:
    """With x = n ln 2 / 2 + r, s = 2^n and c = r coth r, the sum rule gives ((s-1)c + (s+1)r) / ((s+1)c + (s-1)r)."""
    form = format_of(x.dtype)
    limit = (form.mantissa + 5) * LN2 / 2
    x = x.at_least(-limit).at_most(limit)
    n, biased = nearest_integer(x, 2 / LN2, form.bias)
    r = n.multiply_add(-LN2 / 2, x)  # one step is enough, as tanh flattens faster than the error grows
    s = power_of_two(biased, x.dtype)
    minus_c, below, above = _coth_series(r, 1, -1), 1 - s, 1 + s  # these signs keep that of a zero
    return below.multiply_add(minus_c, above * r) / -above.multiply_add(minus_c, below * r)


@function(cost=18)
def logistic(x: Scalar) -> Scalar:
    """exp(r) is (c + r) / (c - r) for c = r coth(r / 2). Both terms are scaled up, so that 2^n is never subnormal."""
    form = format_of(x.dtype)
    lift = 2 * form.mantissa
    x = x.at_least(-vanishing_exponent(x) * LN2).at_most((form.mantissa + 5) * LN2)
    r, biased = reduce_by_ln2(x, form.bias + lift)
    c = _coth_series(r, 0.5, 2)
    rising = (c + r) * power_of_two(biased, x.dtype)
    return rising / (c - r).multiply_add(2.0**lift, rising)


@function(cost=17)
def erf(x: Scalar) -> Scalar:
    """u / sqrt(1 + u^2) for an odd polynomial u. It never passes 1, and is 1 once u is large."""
    limit = coefficients.ERF_LIMIT[x.dtype.bits]
    x = x.at_least(-limit).at_most(limit)
    u = x * polynomial(x * x, coefficients.ERF)
    return u / u.multiply_add(u, 1).op("sqrt")
