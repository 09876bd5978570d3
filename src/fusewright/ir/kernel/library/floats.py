"""The fields of a float, and the steps that many functions share."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fusewright.ir.graph.dtypes import S32, DType, signed, unsigned
from fusewright.ir.kernel.ir import const
from fusewright.ir.kernel.scalar import Scalar

Table = Mapping[int, Sequence[float]]  # constants for each width of float


class Format(NamedTuple):
    mantissa: int  # stored bits
    exponent: int
    bias: int
    largest: float

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def mantissa_mask(self) -> int:
        return (1 << self.mantissa) - 1

    @property
    def exponent_mask(self) -> int:
        return (1 << self.exponent) - 1 << self.mantissa

    @property
    def sign_mask(self) -> int:
        return 1 << self.exponent + self.mantissa


@functools.cache
def format_of(dtype: DType) -> Format:
    info = dtype.limits
    return Format(int(info.nmant), int(info.nexp), 1 - int(info.minexp), float(info.max))


def bits_of(x: Scalar) -> Scalar:
    return x.bitcast(signed(x.dtype.bits))


def polynomial(x: Scalar, table: Table) -> Scalar:
    """Horner's rule, on coefficients that start at the constant term. A long one runs as two chains, in x * x."""
    coefficients = table[x.dtype.bits]
    if len(coefficients) <= 9:
        return horner(x, coefficients)
    square = x * x
    rest = horner(square, coefficients[2::2]).multiply_add(x, horner(square, coefficients[1::2]))
    return rest.multiply_add(x, coefficients[0])


def horner(x: Scalar, coefficients: Sequence[Scalar | float]) -> Scalar:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total


def nearest_integer(x: Scalar, factor: float, offset: int = 0) -> tuple[Scalar, Scalar]:
    """n, the integer nearest to x * factor, as a float; and an integer whose low bits are those of n + offset.

    Adding 1.5 * 2^mantissa does the rounding and the conversion at once, for |n| below a third of that.
    """
    magic = 1.5 * 2.0 ** format_of(x.dtype).mantissa + offset
    shifted = x + magic if factor == 1 else x.multiply_add(factor, magic)
    return shifted - magic, bits_of(shifted)


def power_of_two(biased: Scalar, dtype: DType) -> Scalar:
    """The float whose sign and exponent fields are the low bits of an integer."""
    return (biased << format_of(dtype).mantissa).bitcast(dtype)


def binade(x: Scalar) -> Scalar:
    """k << mantissa, for the k that puts a positive normal x / 2^k in [sqrt(1/2), sqrt(2))."""
    return bits_of(x) - const(x.dtype, math.sqrt(0.5)).bits & ~format_of(x.dtype).mantissa_mask


def exponent_of(field: Scalar, dtype: DType) -> Scalar:
    """k as a float, from k << mantissa. Only the top word is shifted with its sign, as AVX2 can."""
    spare = dtype.bits - 32
    top = (field.bitcast(unsigned(dtype.bits)) >> spare).convert(S32) if spare else field
    return (top >> format_of(dtype).mantissa - spare).convert(dtype)


def decompose(x: Scalar) -> tuple[Scalar, Scalar]:
    """m in [sqrt(1/2), sqrt(2)) and a whole k, with x = m * 2^k, for a positive finite x. Both are always finite."""
    form = format_of(x.dtype)
    subnormal = x < form.smallest_normal
    normal = subnormal.select(x * 2.0**form.mantissa, x)
    field = binade(normal)
    k = exponent_of(field, x.dtype) - subnormal.select(x.like(form.mantissa), 0)
    return (bits_of(normal) - field).bitcast(x.dtype), k


def upper_half(x: Scalar) -> Scalar:
    """x cut to half its digits, so that the product of two such is exact with no fused multiply-add."""
    return (bits_of(x) & -1 << format_of(x.dtype).mantissa // 2 + 1).bitcast(x.dtype)
