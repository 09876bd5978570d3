"""Numbers that are the sum of two floats, for the steps that need more digits than their type has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from fusewright.ir.kernel.library import coefficients
from fusewright.ir.kernel.library.floats import decompose, format_of, horner, polynomial, upper_half
from fusewright.ir.kernel.scalar import Scalar

# The nearest f64 and what is left: of log 2, and of the arctangents of 0, 1/4, 1/2, 3/4 and 1.
_LN2 = (math.log(2), 2.3190468138462996e-17)
_ARCTANGENTS = (
    (0.0, 0.0),
    (0.24497866312686414, 1.0698755618734451e-17),
    (0.4636476090008061, 2.2698777452961687e-17),
    (0.6435011087932844, 1.5834785051444286e-17),
    (0.7853981633974483, 3.061616997868383e-17),
)


def exact_sum(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """The rounded sum, and exactly what rounding lost, whichever term is the larger (Knuth's TwoSum)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


class Long(NamedTuple):
    """head + tail: half as many digits again as a float has. The head is short, so heads multiply exactly."""

    head: Scalar
    tail: Scalar

    def __neg__(self) -> Long:
        return Long(-self.head, -self.tail)


def long_sum(large: Scalar, *smaller: Scalar) -> Long:
    head = upper_half(sum(smaller, large))
    return Long(head, sum(smaller, large - head))


def long_product(a: Long, b: Long) -> tuple[Scalar, Scalar]:
    return a.head * b.head, (a.head + a.tail).multiply_add(b.tail, a.tail * b.head)


def long_log2(x: Scalar) -> Long:
    """k + 2 / (3 ln 2) * s * (3 + s^2 + 3 s^4 / 5 + ...), where x = m * 2^k and s = (m - 1) / (m + 1)."""
    m, k = decompose(x)
    above, below = long_sum(m.like(1), m), m - 1
    reciprocal = 1 / (m + 1)
    rough = below * reciprocal
    head = upper_half(rough)
    s = Long(head, (-head).multiply_add(above.tail, (-head).multiply_add(above.head, below)) * reciprocal)
    square = rough * rough
    higher = (square * square).multiply_add(polynomial(square, coefficients.LONG_LOG), s.tail * (head + rough))
    series = long_sum(*long_product(s, long_sum(m.like(3), head * head, higher)))
    factor = Long(*(x.like(part) for part in coefficients.LONG_LOG_FACTOR[x.dtype.bits]))
    return long_sum(k, *long_product(series, factor))


def sum_of_products(a: Long, b: Long, c: Long, d: Long) -> tuple[Scalar, Scalar]:
    """a b + c d, rounded, and the rest of it."""
    (first, first_rest), (second, second_rest) = long_product(a, b), long_product(c, d)
    total, lost = exact_sum(first, second)
    return exact_sum(total, lost + (first_rest + second_rest))


def long_quotient(above: Long, below: Long) -> Long:
    """For a divisor of moderate size."""
    reciprocal = 1 / (below.head + below.tail)
    head = upper_half((above.head + above.tail) * reciprocal)
    return Long(head, (above.head - head * below.head + (above.tail - head * below.tail)) * reciprocal)


def long_log_hypot(run: Scalar, slope: Long) -> Long:
    """log run + log(1 + slope^2) / 2, in which a run near 1 loses no digits."""
    square, rest = long_product(slope, slope)
    total, lost = exact_sum(run.like(1), square + rest)
    lost += square - (square + rest) + rest
    beyond = Long(*(part * 0.5 for part in long_log2(total)))
    large, small = long_product(long_add(long_log2(run), beyond), _constant(run, _LN2))
    return long_sum(*exact_sum(large, small + lost / total * 0.5))


def long_arctangent(slope: Long) -> Long:
    """For a slope from 0 to 1. It is atan c + atan u, for the nearest quarter c and a small u."""
    quarters, zero = (slope.head * 4).op("round_even"), slope.head.like(0)
    c, one = Long(quarters * 0.25, zero), Long(zero.like(1), zero)
    head, tail = long_quotient(long_add(slope, -c), long_sum(*sum_of_products(one, one, slope, c)))
    u = head + tail
    series = [(-1) ** n / (2 * n + 1) for n in range(1, format_of(u.dtype).mantissa // 6 + 3)]
    base = _constant(u, _ARCTANGENTS[0])
    for number, angle in enumerate(_ARCTANGENTS[1:], 1):
        base = Long(*(quarters.equal(number).select(new, old) for new, old in zip(_constant(u, angle), base)))
    return long_add(base, Long(head, (u * u * u).multiply_add(horner(u * u, series), tail)))


def long_add(a: Long, b: Long) -> Long:
    total, lost = exact_sum(a.head, b.head)
    return long_sum(total, lost, a.tail, b.tail)


def eighth_turns(count: Scalar) -> Long:
    """For a count of 0, 2 or 4."""
    head, tail = _constant(count, _ARCTANGENTS[-1])
    return Long(head * count, tail * count)


def _constant(like: Scalar, parts: Sequence[float]) -> Long:
    fraction, exponent = math.frexp(parts[0])
    digits = format_of(like.dtype).mantissa // 2
    head = math.ldexp(math.trunc(math.ldexp(fraction, digits)), exponent - digits)
    return Long(like.like(head), like.like(parts[0] - head + parts[1]))
