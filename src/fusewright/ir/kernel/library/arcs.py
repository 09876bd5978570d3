"""The inverse trigonometric functions."""

from __future__ import annotations

import math

from fusewright.ir.kernel.library import coefficients
from fusewright.ir.kernel.library.floats import bits_of, polynomial
from fusewright.ir.kernel.library.registry import function
from fusewright.ir.kernel.scalar import Scalar


@function(cost=30)
def atan2(y: Scalar, x: Scalar) -> Scalar:
    """The angle in the first octant, reflected into its own."""
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = steep.select(run, rise) / steep.select(rise, run)
    slope = rise.equal(run).select(run.equal(0).select(run, 1), slope)  # two zeros, or two infinities
    square = slope * slope
    angle = polynomial(square, coefficients.ATAN).multiply_add(square * slope, slope)
    left = bits_of(x) < 0
    axis = steep.select(math.pi / 2, left.select(math.pi, x.like(0)))
    return (axis + (steep ^ left).select(-angle, angle)).copy_sign(y)


def _small_arc(x: Scalar) -> tuple[Scalar, Scalar]:
    """Whether |x| < 1/2; and asin |x| if so, or else half of acos |x|, which is asin sqrt((1 - |x|) / 2)."""
    size = abs(x)
    central = size < 0.5
    square = central.select(x * x, size.multiply_add(-0.5, 0.5))
    sine = central.select(size, square.op("sqrt"))
    return central, polynomial(square, coefficients.ASIN).multiply_add(square * sine, sine)


@function(cost=16)
def asin(x: Scalar) -> Scalar:
    central, arc = _small_arc(x)
    return central.select(arc, arc.multiply_add(-2, math.pi / 2)).copy_sign(x)


@function(cost=20)
def acos(x: Scalar) -> Scalar:
    central, arc = _small_arc(x)
    arc = arc.copy_sign(x)
    return central.select(math.pi / 2 - arc, arc.multiply_add(2, (x < 0).select(math.pi, x.like(0))))
