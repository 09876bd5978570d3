"""tanh, logistic and erf. Each is one quotient, whose rounding errors fade as it nears its limit."""

from __future__ import annotations

from fusewright.ir.kernel.library import coefficients
from fusewright.ir.kernel.library.exponentials import LN2, reduce_by_ln2, vanishing_exponent
from fusewright.ir.kernel.library.floats import format_of, horner, nearest_integer, polynomial, power_of_two
from fusewright.ir.kernel.library.registry import function
from fusewright.ir.kernel.scalar import Scalar


def _coth_series(r: Scalar, stretch: int) -> Scalar:
    """r coth(r / stretch), for |r / stretch| <= ln 2 / 4. exp(2 r / stretch) is (this + r) / (this - r)."""
    series = (1, *coefficients.COTH[r.dtype.bits])
    return horner(r * r, [term * stretch ** (1 - 2 * power) for power, term in enumerate(series)])


@function(cost=17)
def tanh(x: Scalar) -> Scalar:
    """With |x| = n ln 2 / 2 + r and c = r coth r, it is (t + r) / (t + c) for t = (2^n - 1) (c + r) / 2."""
    form = format_of(x.dtype)
    size = abs(x).at_most((form.mantissa + 5) * LN2 / 2)
    n, biased = nearest_integer(size, 2 / LN2, form.bias - 1)
    r = n.multiply_add(-LN2 / 2, size)  # one step is enough, as tanh flattens faster than the error grows
    c, growth = _coth_series(r, 1), power_of_two(biased, x.dtype) - 0.5
    return (growth.multiply_add(c + r, r) / growth.multiply_add(c + r, c)).copy_sign(x)


@function(cost=18)
def logistic(x: Scalar) -> Scalar:
    """2^n (c + r) / (2^n (c + r) + c - r), with both terms scaled up so that only the quotient can be subnormal."""
    form = format_of(x.dtype)
    lift = 2 * form.mantissa
    x = x.at_least(-vanishing_exponent(x) * LN2).at_most((form.mantissa + 5) * LN2)
    r, biased = reduce_by_ln2(x, form.bias + lift)
    c = _coth_series(r, 2)
    rising = (c + r) * power_of_two(biased, x.dtype)
    return rising / (c - r).multiply_add(2.0**lift, rising)


@function(cost=17)
def erf(x: Scalar) -> Scalar:
    """u / sqrt(1 + u^2) for an odd polynomial u. It never passes 1, and is 1 once u is large."""
    limit = coefficients.ERF_LIMIT[x.dtype.bits]
    x = x.at_least(-limit).at_most(limit)
    u = x * polynomial(x * x, coefficients.ERF)
    return u / u.multiply_add(u, 1).op("sqrt")
