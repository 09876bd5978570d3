"""Arithmetic on complex numbers, as pairs of reals."""

from __future__ import annotations

import math
from dataclasses import dataclass

from fusewright.ir.graph.dtypes import F32
from fusewright.ir.kernel.library.floats import format_of
from fusewright.ir.kernel.library.registry import function
from fusewright.ir.kernel.scalar import Operand, Scalar

INF = math.inf


@dataclass(frozen=True, slots=True)
class Complex:
    real: Scalar
    imag: Scalar

    def like(self, real: float, imag: float = 0.0) -> Complex:
        return Complex(self.real.like(real), self.real.like(imag))

    def scaled(self, factor: Operand) -> Complex:
        return Complex(self.real * factor, self.imag * factor)

    def over(self, divisor: Scalar) -> Complex:
        return Complex(self.real / divisor, self.imag / divisor)

    def dot(self, other: Complex) -> Scalar:
        return self.real * other.real + self.imag * other.imag

    def multiply_add(self, factor: Complex, addend: Complex) -> Complex:
        real = self.real.multiply_add(factor.real, (-self.imag).multiply_add(factor.imag, addend.real))
        return Complex(real, self.real.multiply_add(factor.imag, self.imag.multiply_add(factor.real, addend.imag)))

    def shifted(self, offset: float) -> Complex:
        return Complex(self.real + offset, self.imag)

    def times_i(self) -> Complex:
        return Complex(-self.imag, self.real)

    def over_i(self) -> Complex:
        return Complex(self.imag, -self.real)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def direction(self) -> Complex:
        """Of an infinite number: 1 for each infinite part and 0 for any other, with their signs."""
        return Complex(*(abs(x).equal(INF).convert(x.dtype).copy_sign(x) for x in (self.real, self.imag)))

    def is_zero(self) -> Scalar:
        return self.real.equal(0) & self.imag.equal(0)

    def is_finite(self) -> Scalar:
        return (abs(self.real) < INF) & (abs(self.imag) < INF)

    def is_infinite(self) -> Scalar:
        return abs(self.real).equal(INF) | abs(self.imag).equal(INF)

    def larger_part(self) -> Scalar:
        return abs(self.real).at_least(abs(self.imag))

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Complex) -> Complex:
        usual, is_rare = _smith(self, other), _has_extreme(self, other)
        args, dtype = (self.real, self.imag, other.real, other.imag), self.real.dtype
        real = is_rare.op("extreme_quotient", usual.real, *args, is_rare.like(True), dtype=dtype)
        return Complex(real, is_rare.op("extreme_quotient", usual.imag, *args, is_rare.like(False), dtype=dtype))

    def __abs__(self) -> Scalar:
        return self.real.op("hypot", self.imag)


def choose(condition: Scalar, on_true: Complex, on_false: Complex) -> Complex:
    return Complex(condition.select(on_true.real, on_false.real), condition.select(on_true.imag, on_false.imag))


def huge_size(z: Complex) -> float:
    """Beside a number of this size, 1 is lost; yet its square is finite."""
    return 2.0**30 if z.real.dtype is F32 else 2.0**60


def in_range(z: Complex, degree: int = 2) -> tuple[Complex, Scalar]:
    """z * s^degree, whose modulus neither overflows nor is subnormal, and s."""
    size, huge = z.larger_part(), huge_size(z)
    scale = (size > huge).select(0.5, (size < 1 / huge).select(huge, size.like(1)))
    return z.scaled(math.prod([scale] * (degree - 1), start=scale)), scale


def _smith(x: Complex, y: Complex) -> Complex:
    """Smith's method for x / y. As in C, each part is divided by a zero y as by a real one."""
    steep = abs(y.real) < abs(y.imag)
    top, bottom = (choose(steep, z.over_i(), z) for z in (x, y))
    ratio, by_zero = bottom.imag / bottom.real, y.is_zero()
    top = choose(by_zero, top, Complex(top.imag * ratio + top.real, top.imag - top.real * ratio))
    return top.over(by_zero.select(bottom.real, bottom.imag * ratio + bottom.real))


def _has_extreme(x: Complex, y: Complex) -> Scalar:
    """Could a sum of parts overflow, or a product lose digits to underflow? A NaN counts as zero."""
    form, zero = format_of(x.real.dtype), x.real.like(0)
    sizes = [zero.at_least(abs(z.real)).at_least(abs(z.imag)) for z in (x, y)]
    first, second = (size.equal(0).select(1, size) for size in sizes)
    least = form.smallest_normal * 2.0 ** (form.mantissa + 4)
    return (first.at_least(second) > form.largest / 2) | (first.at_most(second) < least)


@function(cost=1, rare=True)
def extreme_quotient(
    _needed: Scalar, usual: Scalar, a: Scalar, b: Scalar, c: Scalar, d: Scalar, is_real: Scalar
) -> Scalar:
    """One part, from scaled operands, with C's rules for the infinities that would give NaN."""
    x, y = Complex(a, b), Complex(c, d)
    (top, top_scale), (bottom, bottom_scale) = in_range(x), in_range(y)
    scale = bottom_scale / top_scale
    plain = _smith(top, bottom).scaled(scale * scale)

    overflowed, vanished = x.is_infinite() & y.is_finite(), y.is_infinite() & x.is_finite()
    limit = choose(overflowed, x.direction(), x) * choose(vanished, y.direction(), y).conjugate()
    has_limit = plain.real.is_nan() & plain.imag.is_nan() & (overflowed | vanished)
    quotient = choose(has_limit, limit.scaled(overflowed.select(INF, a.like(0))), plain)
    return y.is_zero().select(usual, is_real.select(quotient.real, quotient.imag))  # scaling may have lost a tiny part
