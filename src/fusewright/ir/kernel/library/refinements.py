"""Quotients and square roots for a target whose own are only estimates: `rough_reciprocal` and `rough_rsqrt`.

An estimate need only be good to a few units in the last place of an f32, and only for numbers of moderate size. A
result is exact if it can be, and otherwise off by hardly more than half a unit. The detail says if `multiply_add` is
known to round once.
"""

from __future__ import annotations

import math

from fusewright.ir.kernel.library.floats import format_of, upper_half
from fusewright.ir.kernel.library.registry import function
from fusewright.ir.kernel.scalar import Scalar


@function(cost=18)
def refined_divide(a: Scalar, b: Scalar, is_fused: bool) -> Scalar:
    edge = _edge(a)
    are_moderate = ((abs(a) >= 1 / edge) | a.equal(0)) & (abs(a) <= edge) & (abs(b) >= 1 / edge) & (abs(b) <= edge)
    return (~are_moderate).op("scaled_divide", _quotient(a, b, is_fused)[1], a, b, dtype=a.dtype, detail=is_fused)


@function(cost=1, rare=True)
def scaled_divide(_needed: Scalar, _usual: Scalar, a: Scalar, b: Scalar, is_fused: bool) -> Scalar:
    """The refinement makes a NaN of whatever has a zero divisor or an infinity, where the estimate is right."""
    above, below = _scale(a, 2), _scale(b, 2)
    rough, refined = _quotient(a * above, b * below, is_fused)
    quotient = refined.is_nan().select(rough, refined)
    return above.equal(below).select(quotient, quotient * below * _scale(a, -2))


@function(cost=20)
def refined_sqrt(x: Scalar, is_fused: bool) -> Scalar:
    scaled = x * _scale(x, 2)
    reciprocal = scaled.op("rough_rsqrt")
    root = scaled * reciprocal
    for _ in range(_steps(x)):
        root = _residual(scaled, root, root, is_fused).multiply_add(reciprocal * 0.5, root)
    return (scaled.equal(0) | scaled.equal(math.inf)).select(scaled, root * _scale(x, -1))


def _edge(x: Scalar) -> float:
    return 2.0 ** (format_of(x.dtype).bias // 3)


def _scale(x: Scalar, power: int) -> Scalar:
    """A power of a factor whose square brings x to a moderate size."""
    edge = _edge(x)
    return (abs(x) > edge).select(edge**-power, (abs(x) < 1 / edge).select(edge**power, x.like(1)))


def _steps(x: Scalar) -> int:
    return x.dtype.bits // 32


def _quotient(a: Scalar, b: Scalar, is_fused: bool) -> tuple[Scalar, Scalar]:
    """The estimate, and what Newton's method makes of it."""
    reciprocal = b.op("rough_reciprocal")
    quotient = rough = a * reciprocal
    for _ in range(_steps(a)):
        quotient = _residual(a, quotient, b, is_fused).multiply_add(reciprocal, quotient)
    return rough, quotient.copy_sign(rough)


def _residual(whole: Scalar, a: Scalar, b: Scalar, is_fused: bool) -> Scalar:
    """whole - a * b, where the two nearly cancel."""
    if is_fused:
        return (-a).multiply_add(b, whole)
    a_head, b_head = upper_half(a), upper_half(b)
    for a_part in (a_head, a - a_head):
        for b_part in (b_head, b - b_head):
            whole = (-a_part).multiply_add(b_part, whole)
    return whole
