"""Floats narrower than f32, which a kernel holds as their codes: unsigned integers. The detail names the type.

A code generator sees a narrow type only where the processor converts it: elsewhere it would call a runtime library.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from fusewright.ir.graph.dtypes import BF16, BY_NAME, F32, S32, U8, U32, DType, unsigned
from fusewright.ir.kernel.library.floats import bits_of, format_of
from fusewright.ir.kernel.library.registry import function
from fusewright.ir.kernel.scalar import Scalar

_POWERS_OF_TWO = BY_NAME["f8e8m0fnu"]  # only an exponent: no sign, no zero and no subnormals


class _Codes(NamedTuple):
    """Where the formats differ. Some lack infinity, some NaN too, and some use the code of -0 for NaN."""

    largest: int
    overflow: int
    nan: int
    has_infinity: bool
    has_negative_zero: bool


@functools.cache
def _codes(dtype: DType) -> _Codes:
    values = np.array([format_of(dtype).largest, math.inf, math.nan, -0.0], np.float32).astype(dtype.numpy)
    largest, overflow, nan, negative_zero = values.view(f"u{dtype.itemsize}").tolist()
    return _Codes(largest, overflow, nan, math.isinf(values[1]), negative_zero != 0)


def _round_off(bits: Scalar, dropped: int) -> Scalar:
    """Add what makes cutting off the low bits round to nearest, ties to even."""
    return bits + (1 << dropped - 1) - 1 + (bits >> dropped & 1)


@function(cost=14)
def widen(code: Scalar, dtype: DType) -> Scalar:
    """The f32 that equals a code."""
    bits = code.convert(S32)
    if dtype is BF16:
        return (bits << 16).bitcast(F32)
    if dtype is _POWERS_OF_TWO:
        return bits.equal(0xFF).select(math.nan, (bits << 23).op("maximum", 1 << 22).bitcast(F32))
    form, codes = format_of(dtype), _codes(dtype)
    size = bits & form.sign_mask - 1
    aligned = size << 23 - form.mantissa
    subnormal = size.convert(F32) * (form.smallest_normal / 2**form.mantissa)
    wide = (size <= form.mantissa_mask).select(bits_of(subnormal), aligned + (127 - form.bias << 23))
    if not codes.has_negative_zero:
        wide = bits.equal(codes.nan).select(0x7FC00000, wide)
    elif codes.largest < form.sign_mask - 1:
        wide = (size > codes.largest).select(aligned | 0x7F800000 if codes.has_infinity else 0x7FC00000, wide)
    return (wide if dtype.is_unsigned_float else wide | (bits & form.sign_mask) << 32 - dtype.bits).bitcast(F32)


@function(cost=20)
def narrow(x: Scalar, dtype: DType) -> Scalar:
    """The code nearest to an f32 or an f64."""
    if dtype is _POWERS_OF_TWO:
        return _nearest_power_of_two(x)
    stored = unsigned(8 * dtype.itemsize)
    if dtype is BF16 and x.dtype is F32:
        bits = x.bitcast(U32)
        return (x.is_nan().select(bits | 1 << 22, _round_off(bits, 16)) >> 16).convert(stored)
    form, codes, source = format_of(dtype), _codes(dtype), format_of(x.dtype)
    size, dropped = abs(x), source.mantissa - form.mantissa
    normal = _round_off(bits_of(size) - (source.bias - form.bias << source.mantissa), dropped) >> dropped
    # Beside this float the last place is worth the least subnormal, so that a sum rounds and aligns one.
    anchor = x.like(form.smallest_normal * 2.0**dropped)
    code = (size < form.smallest_normal).select(bits_of(size + anchor) - bits_of(anchor), normal)
    code = x.is_nan().select(codes.nan, (code > codes.largest).select(codes.overflow, code))
    if dtype.is_unsigned_float:
        return (x < 0).select(codes.nan, code).convert(stored)
    sign = bits_of(x) >> x.dtype.bits - dtype.bits & form.sign_mask
    return (code ^ sign if codes.has_negative_zero else code.equal(0).select(code, code | sign)).convert(stored)


def _nearest_power_of_two(x: Scalar) -> Scalar:
    """Ties go up. What is too large, or not positive, is NaN."""
    source = format_of(x.dtype)
    code = (bits_of(x) + (1 << source.mantissa - 1) >> source.mantissa) - (source.bias - 127)
    code = (x < 1.5 * 2.0**-127).select(0, code)
    return ((x > 0) & (x < 1.5 * 2.0**127)).select(code, 0xFF).convert(U8)


@function(cost=12)
def round_to(x: Scalar, dtype: DType) -> Scalar:
    """widen(narrow(x)), for an f32 and a type that has infinities."""
    if dtype is BF16:
        return x.is_nan().select(x, (_round_off(x.bitcast(U32), 16) & 0xFFFF0000).bitcast(F32))
    form, size = format_of(dtype), abs(x)
    scale = (bits_of(size.at_least(form.smallest_normal).at_most(form.largest)) & 0x7F800000).bitcast(F32)
    anchor = scale * 2.0 ** (23 - form.mantissa)  # its last place is that of the result
    rounded = size + anchor - anchor
    return (rounded > form.largest).select(math.inf, rounded).copy_sign(x)


@function(cost=14)
def reduce_precision(stored: Scalar, setting: tuple[DType, int, int]) -> Scalar:
    """HLO's op, on a float or the code of one. Fewer exponent bits flush what would be subnormal."""
    dtype, exponent, mantissa = setting
    form = format_of(dtype)
    bits = stored.bitcast(unsigned(dtype.bits))
    given = size = bits & form.sign_mask - 1
    if mantissa < form.mantissa:
        dropped = form.mantissa - mantissa
        size = _round_off(size, dropped) & -1 << dropped
    if exponent < form.exponent:
        bias = (1 << exponent - 1) - 1
        size = (size < form.bias - bias + 1 << form.mantissa).select(0, size)
        size = (size < form.bias + bias + 1 << form.mantissa).select(size, form.exponent_mask)
    nan = bits if mantissa else bits.like(form.exponent_mask)  # with no mantissa there is no NaN
    return (given > form.exponent_mask).select(nan, size | bits & form.sign_mask).bitcast(stored.dtype)
