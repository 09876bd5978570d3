"""sin, cos and tan. Each writes x as n * pi / 2 + r, with a whole n and |r| <= pi / 4."""

from __future__ import annotations

import itertools
import math

from fusewright.ir.graph.dtypes import unsigned
from fusewright.ir.kernel.library import coefficients
from fusewright.ir.kernel.library.floats import Table, bits_of, format_of, horner, nearest_integer, power_of_two
from fusewright.ir.kernel.library.registry import function
from fusewright.ir.kernel.scalar import Scalar

SMALL_ANGLE = 0.78


@function(cost=27)
def sin(x: Scalar) -> Scalar:
    return _of_angle(x, "sin")


@function(cost=28)
def cos(x: Scalar) -> Scalar:
    return _of_angle(x, "cos")


@function(cost=27)
def tan(x: Scalar) -> Scalar:
    return _of_angle(x, "tan")


@function(cost=17)
def of_small_angle(x: Scalar, name: str) -> Scalar:
    """The same bits as the whole function gives up to `SMALL_ANGLE`, where its reduction changes nothing."""
    return _of_reduced(name, x, x * x, bits_of(x.like(0)))


def _of_angle(x: Scalar, name: str) -> Scalar:
    """Cody and Waite's reduction: pi / 2 in parts so short that their products with n are exact."""
    n, quadrant = nearest_integer(x, 2 / math.pi)
    *leading, last = coefficients.HALF_PI_PARTS[x.dtype.bits]
    rough = x
    for part in leading:
        rough = n.multiply_add(-part, rough)
    # The last part matters only to a tiny r, so the square need not wait for it.
    result = _of_reduced(name, n.multiply_add(-last, rough), rough * rough, quadrant)
    huge = abs(x) > coefficients.QUADRANT_LIMIT[x.dtype.bits] * math.pi / 2
    return huge.op("of_huge_angle", result, x, dtype=x.dtype, detail=name)


def _series(square: Scalar, table: Table) -> Scalar:
    """Estrin's scheme, at half the depth of Horner's rule: a loop that steps an angle waits on every op."""
    terms = table[square.dtype.bits]
    return horner(square * square, [horner(square, terms[at : at + 2]) for at in range(0, len(terms), 2)])


def _of_reduced(name: str, r: Scalar, square: Scalar, quadrant: Scalar) -> Scalar:
    sine, cosine = _series(square, coefficients.SIN), _series(square, coefficients.COS)
    if name == "cos":
        quadrant += 1
    even = (quadrant & 1).equal(0)
    if name == "tan":
        sine, cosine = _corrected(r, square, sine), cosine.multiply_add(square, 1)
        return even.select(sine, -cosine) / even.select(cosine, sine)
    # A product, since scalar code would move r to an integer register and back to flip its sign.
    sign = (quadrant >> 1 << r.dtype.bits - 1 | bits_of(r.like(1))).bitcast(r.dtype)
    return _corrected(even.select(r, 1) * sign, square, even.select(sine, cosine))


def _corrected(lead: Scalar, square: Scalar, series: Scalar) -> Scalar:
    """lead * (1 + square * series). The series is negative, so adding 0 to its factor keeps the sign of a zero."""
    return lead.multiply_add(square, 0).multiply_add(series, lead)


@function(cost=1, rare=True)
def of_huge_angle(_needed: Scalar, _usual: Scalar, x: Scalar, name: str) -> Scalar:
    """Payne and Hanek's reduction, in integers as wide as the float."""
    form, width = format_of(x.dtype), x.dtype.bits
    bits = abs(x).bitcast(unsigned(width))
    significand = bits & form.mantissa_mask | 1 << form.mantissa
    first, second, third = _digits_of_two_over_pi((bits >> form.mantissa) - (form.bias + form.mantissa + 2 - width))

    # x * 2 / pi modulo 4, in two words with two bits before the point.
    product = significand * second
    low = product + significand.op("multiply_high", third)
    high = significand * first + significand.op("multiply_high", second) + (low < product).convert(bits.dtype)
    quadrant = high + (1 << width - 3) >> width - 2
    high, low = high << 2 | low >> width - 2, low << 2

    # What is left is a signed fraction of a quadrant. No float is so near a multiple of pi / 2 that `high` is 0.
    past = bits_of(high) < 0
    high, low = past.select(~high, high), past.select(~low, low)
    zeros = high.op("leading_zeros")
    fraction = high << zeros | low >> 1 >> width - 1 - zeros
    radians = fraction.op("multiply_high", coefficients.QUARTER_PI_WORD[width])
    r = bits_of(radians >> 1).convert(x.dtype) * power_of_two(form.bias + 2 - width - zeros, x.dtype)

    negative = x < 0
    r = (past ^ negative).select(-r, r)
    result = _of_reduced(name, r, r * r, bits_of(negative.select(-quadrant, quadrant)))
    return (abs(x) < math.inf).select(result, math.nan)


def _digits_of_two_over_pi(start: Scalar) -> list[Scalar]:
    """Three words of 2 / pi, from a bit that is counted from one word before the point."""
    width = start.dtype.bits
    table = (0, *coefficients.TWO_OVER_PI_WORDS[width])
    index, shift = start >> width.bit_length() - 1, start & width - 1
    words = [start.like(word) for word in table[:4]]
    for at in range(1, len(table) - 3):
        here = index.equal(at)
        words = [here.select(later, word) for word, later in zip(words, table[at:])]
    return [word << shift | following >> 1 >> width - 1 - shift for word, following in itertools.pairwise(words)]
