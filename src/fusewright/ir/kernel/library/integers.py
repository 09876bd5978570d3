"""Functions with integer results."""

from __future__ import annotations

from fusewright.ir import threefry
from fusewright.ir.graph.dtypes import F32, F64, S32, U64, DType, signed, unsigned
from fusewright.ir.kernel.library.floats import format_of
from fusewright.ir.kernel.library.registry import function
from fusewright.ir.kernel.scalar import Scalar

_INLINE_EXPONENT_BITS = 6  # any larger power of anything but 0, 1 and -1 has wrapped
_ORIGIN, _ORIGIN_BITS = 1.5 * 2**52, 0x4338 << 48  # the floats on either side of it are the whole numbers

AS_INTEGERS = "as integers"  # the detail of a divide that floats cannot do


@function(cost=115)
def threefry_word(x: Scalar, y: Scalar, key0: Scalar, key1: Scalar, key2: Scalar, word: int) -> Scalar:
    made: Scalar = threefry.rounds(x, y, (key0, key1, key2))[word]
    return made


@function(cost=7)
def saturate(x: Scalar, target: DType) -> Scalar:
    """A float as an integer: truncated, held to the type's range, and 0 for NaN. Types below a byte come as s32."""
    magnitude_bits = target.bits - target.is_signed
    top = (1 << magnitude_bits) - 1
    x = x.is_nan().select(0, x).at_least(-top - 1) if target.is_signed else (x > 0).select(x, 0)
    if magnitude_bits > format_of(x.dtype).mantissa:  # the top is no float
        return (x < top + 1).select(x.convert(target), top)
    whole = x.at_most(top).convert(S32 if target.bits < 32 else target)
    return whole if target.bits < 8 else whole.convert(target)


@function(cost=5)
def multiply_high(x: Scalar, y: Scalar) -> Scalar:
    """The upper half of the full product."""
    width = x.dtype.bits
    if width < 64:
        wide = (signed if x.dtype.is_signed else unsigned)(2 * width)
        return (x.convert(wide) * y.convert(wide) >> width).convert(x.dtype)
    if x.dtype.is_signed:  # read as unsigned, a negative factor is too large by 2^64
        high = x.bitcast(U64).op("multiply_high", y.bitcast(U64)).bitcast(x.dtype)
        return high - (x >> 63 & y) - (y >> 63 & x)
    mask = 0xFFFFFFFF
    middle = (x >> 32) * (y & mask) + ((x & mask) * (y & mask) >> 32)
    return (x >> 32) * (y >> 32) + (middle >> 32) + ((x & mask) * (y >> 32) + (middle & mask) >> 32)


@function(cost=5)
def integer_quotient(x: Scalar, y: Scalar) -> Scalar:
    """By floats, which a processor divides in vectors. If they hold both, no quotient rounds up to a whole number."""
    dtype = x.dtype
    if dtype.bits < 64:
        real = F32 if dtype.bits < 32 else F64
        return (x.convert(real) / y.convert(real)).convert(S32 if dtype.bits < 32 else dtype).convert(dtype)
    origin = x.like(_ORIGIN_BITS)  # few processors convert 64 bits in vectors
    above, below = ((each + origin).bitcast(F64) - _ORIGIN for each in (x, y))
    quotient = ((above / below).op("truncate") + _ORIGIN).bitcast(dtype) - origin
    spread = (x + (1 << 50)) | (y + (1 << 50)) if dtype.is_signed else x | y
    return (spread.bitcast(U64) >= 1 << 51).op("long_integer_quotient", quotient, x, y, dtype=dtype)


@function(cost=1, rare=True)
def long_integer_quotient(_needed: Scalar, _usual: Scalar, x: Scalar, y: Scalar) -> Scalar:
    return x.op("divide", y, detail=AS_INTEGERS)


@function(cost=40)
def integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    """Wraps. A negative power truncates, to 0 unless the base is 1 or -1."""
    result = _by_squaring(base, exponent, _INLINE_EXPONENT_BITS)
    long = exponent >= 1 << _INLINE_EXPONENT_BITS
    result = long.op("long_integer_power", result, base, exponent, dtype=base.dtype)
    if not base.dtype.is_signed:
        return result
    return ((exponent < 0) & base.not_equal(1) & base.not_equal(-1)).select(0, result)


@function(cost=1, rare=True)
def long_integer_power(_needed: Scalar, _usual: Scalar, base: Scalar, exponent: Scalar) -> Scalar:
    return _by_squaring(base, exponent, base.dtype.bits)


def _by_squaring(base: Scalar, exponent: Scalar, bits: int) -> Scalar:
    result = (exponent & 1).equal(0).select(1, base)
    for bit in range(1, bits):
        base *= base
        result = (exponent & 1 << bit).equal(0).select(result, result * base)
    return result
