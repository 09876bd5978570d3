"""exp, exp2, expm1, sinh and cosh. Each writes x as n * ln 2 + r, with a whole n and |r| <= ln 2 / 2."""

from __future__ import annotations

import math

from fusewright.ir.graph.dtypes import unsigned
from fusewright.ir.kernel.library import coefficients
from fusewright.ir.kernel.library.floats import bits_of, format_of, nearest_integer, polynomial, power_of_two
from fusewright.ir.kernel.library.registry import function
from fusewright.ir.kernel.scalar import Scalar

LN2 = math.log(2)


def reduce_by_ln2(x: Scalar, offset: int) -> tuple[Scalar, Scalar]:
    """r, and an integer whose low bits are n + offset."""
    n, biased = nearest_integer(x, 1 / LN2, offset)
    head, tail = coefficients.LN2_PARTS[x.dtype.bits]
    return n.multiply_add(-tail, n.multiply_add(-head, x)), biased


def vanishing_exponent(x: Scalar) -> int:
    """2 to this is beyond the largest float, and 2 to the minus this far below the least."""
    form = format_of(x.dtype)
    return form.bias + form.mantissa + 8


def scaled_exp(r: Scalar, twice_biased: Scalar) -> Scalar:
    """exp(r) * 2^n, from n + 2 * bias."""
    first, second = _exp_factors(r, twice_biased)
    return first * second


def _exp_factors(r: Scalar, twice_biased: Scalar) -> tuple[Scalar, Scalar]:
    """Each has half of the power, so that their product may be subnormal or infinite."""
    twice_biased = twice_biased.bitcast(unsigned(r.dtype.bits))
    half = twice_biased >> 1
    return _exp_times_power(r, half), power_of_two(twice_biased - half, r.dtype)


def _exp_times_power(r: Scalar, biased: Scalar) -> Scalar:
    return polynomial(r, coefficients.EXP).multiply_add(r, 1).multiply_add(r, 1) * power_of_two(biased, r.dtype)


def _reduce(x: Scalar, unit: float, offset: int | None = None) -> tuple[Scalar, Scalar]:
    """For `scaled_exp`, unless an offset is given. `unit` is the argument whose result is 2: ln 2, or 1 for exp2."""
    offset = offset or 2 * format_of(x.dtype).bias
    if unit == LN2:
        return reduce_by_ln2(x, offset)
    n, biased = nearest_integer(x, 1, offset)
    return (x - n) * LN2, biased


def _zero_where(vanishes: Scalar, x: Scalar, unit: float) -> Scalar:
    """Where the result is zero, so are both halves of the power: a product that underflows is very slow on x86."""
    bounded = vanishes.select(-2 * format_of(x.dtype).bias * unit, x.at_most(vanishing_exponent(x) * unit))
    return scaled_exp(*_reduce(bounded, unit))


def _gives_subnormal(x: Scalar, unit: float) -> Scalar:
    exact, spacing = (1 - format_of(x.dtype).bias) * unit, 2.0**-17 if x.dtype.bits == 32 else 2.0**-43
    return x < math.ceil(exact / spacing) * spacing


@function(cost=22)
def exp(x: Scalar) -> Scalar:
    form = format_of(x.dtype)
    return _zero_where(x < -(form.bias + form.mantissa + 0.5) * LN2, x, LN2)


@function(cost=20)
def exp2(x: Scalar) -> Scalar:
    """Exact at whole numbers."""
    form = format_of(x.dtype)
    return _zero_where(x <= -(form.bias + form.mantissa), x, 1)


@function(cost=22)
def exp_or_zero(x: Scalar, how: tuple[float, bool]) -> Scalar:
    """Zero in the place of a subnormal. `how` has the unit, and says if x is never positive: one power then does."""
    (unit, is_at_most_one), bias = how, format_of(x.dtype).bias
    if is_at_most_one:
        return _exp_times_power(*_reduce(_gives_subnormal(x, unit).select(-bias * unit, x), unit, bias))
    return _zero_where(_gives_subnormal(x, unit), x, unit)


@function(cost=24)
def exp_by_bits(x: Scalar, how: tuple[float, bool]) -> Scalar:
    """No arithmetic makes a subnormal: it is added to the least normal number, whose bits are then taken away."""
    (unit, is_at_most_one), highest = how, vanishing_exponent(x)
    bounded = x.at_least(-highest * unit)
    if is_at_most_one:
        first, second = (
            _exp_times_power(*_reduce(bounded, unit, highest + 2)),
            x.like(2.0 ** (format_of(x.dtype).bias - highest - 2)),
        )
    else:
        first, second = _exp_factors(*_reduce(bounded.at_most(highest * unit), unit))
    floor = _gives_subnormal(x, unit).select(x.like(format_of(x.dtype).smallest_normal), 0)
    return (bits_of(first.multiply_add(second, floor)) - bits_of(floor)).bitcast(x.dtype)


@function(cost=12)
def exp_by_ex2(x: Scalar) -> Scalar:
    """The f32 exp of a target that has an `ex2` op, whose detail says if its result is known to be normal.

    Cutting n towards zero keeps 2^n finite for as long as the result is.
    """
    x = x.at_least(-105.0).at_most(105.0)
    n = (x * (1 / LN2)).op("truncate")
    head, tail = coefficients.LN2_PARTS[32]
    r = n.multiply_add(-tail, n.multiply_add(-head, x))
    return (r * (1 / LN2)).op("ex2", detail=True) * n.op("ex2", detail=False)


@function(cost=24)
def expm1(x: Scalar) -> Scalar:
    """2 * (h * expm1(r) + (h - 1/2)), where h = 2^(n-1) is finite even when 2^n is not."""
    form = format_of(x.dtype)
    r, biased = reduce_by_ln2(x.at_least(-(form.mantissa + 4) * LN2).at_most((form.bias + 1.25) * LN2), form.bias - 1)
    h = power_of_two(biased, x.dtype)
    half = polynomial(r, coefficients.EXP).multiply_add(r * r, r).multiply_add(h, h - 0.5)
    return (abs(x) < 2.0 ** -(form.mantissa + 2)).select(x, half + half)


def _half_exp(size: Scalar) -> Scalar:
    return scaled_exp(*reduce_by_ln2(size.at_most(vanishing_exponent(size) * LN2), 2 * format_of(size.dtype).bias - 1))


@function(cost=23)
def cosh(x: Scalar) -> Scalar:
    rising = _half_exp(abs(x))
    return rising + 0.25 / rising


@function(cost=32)
def sinh(x: Scalar) -> Scalar:
    size, square = abs(x), x * x
    rising = _half_exp(size)
    small = polynomial(square, coefficients.SINH).multiply_add(square * x, x)
    return (size < 1).select(small, (rising - 0.25 / rising).copy_sign(x))
