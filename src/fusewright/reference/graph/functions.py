"""Elementwise functions that NumPy lacks, or defines otherwise than HLO. They take arrays of the widest types."""

from __future__ import annotations

import math

import numpy as np

from fusewright.reference.graph.numbers import make_complex

Array = np.ndarray


def maximum(x: Array, y: Array) -> Array:
    return np.where(x == y, np.where(np.signbit(x), y, x), np.maximum(x, y))


def minimum(x: Array, y: Array) -> Array:
    return np.where(x == y, np.where(np.signbit(x), x, y), np.minimum(x, y))


def sign(x: Array) -> Array:
    return np.where(x == 0, x, np.sign(x))


def round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.asarray(np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole))


def power(x: Array, y: Array) -> Array:
    # NumPy takes a square root for a lone exponent of 0.5, which gets -0 and -inf wrong.
    return np.asarray(np.where((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), np.power(x, y)))


def logistic(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


def rsqrt(x: Array) -> Array:
    return np.asarray(1 / np.sqrt(x))


def erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _ldexp(z: Array, exponent: Array) -> Array:
    return make_complex(np.ldexp(z.real, exponent), np.ldexp(z.imag, exponent))


def _exponent(*numbers: Array) -> Array:
    """Of the largest of their parts. Scaled by its negative, they can be squared."""
    sizes = np.broadcast_arrays(*(np.abs(part) for z in numbers for part in (z.real, z.imag)))
    return np.asarray(np.frexp(np.max(sizes, axis=0))[1])


def complex_sign(z: Array) -> Array:
    z = _ldexp(z, -_exponent(z))
    size = np.abs(z)
    return np.where(size == 0, z, make_complex(z.real / size, z.imag / size))


def complex_multiply(x: Array, y: Array) -> Array:
    """NumPy's own may round one of two products and not the other."""
    return make_complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def complex_divide(x: Array, y: Array) -> Array:
    top, bottom = _exponent(x), _exponent(y)
    return _ldexp(_ldexp(x, -top) / _ldexp(y, -bottom), top - bottom)


def complex_power(x: Array, y: Array) -> Array:
    """NumPy multiplies out a small whole power, which is exact where it can be, but may overflow on the way."""
    x, y = x.astype(np.clongdouble), y.astype(np.clongdouble)  # y log x needs more digits than the result
    direct = np.power(x, y)
    trusted = np.isfinite(direct) & (direct != 0) | (x == 0) | ~np.isfinite(x)
    return np.asarray(np.where(trusted, direct, np.exp(y * np.log(x))), np.complex128)


def complex_expm1(z: Array) -> Array:
    return np.asarray(np.where((z.real > 700) | ~np.isfinite(z), np.exp(z) - 1, np.expm1(z)))


def complex_log1p(z: Array) -> Array:
    x, y = z.real, z.imag
    near_zero = 0.5 * np.log1p(x * (2 + x) + y * y)
    return make_complex(np.where(np.abs(z) < 0.5, near_zero, np.log(1 + z).real), np.arctan2(y, 1 + x))


def complex_exp2(z: np.ndarray) -> np.ndarray:
    wide = z.astype(np.clongdouble)  # the exponential magnifies the rounding of its argument
    return np.asarray(np.exp2(wide)).astype(z.dtype)


def complex_log2(z: np.ndarray) -> np.ndarray:
    natural = np.log(z)
    return make_complex(natural.real / np.log(2), natural.imag / np.log(2))


def complex_cbrt(z: Array) -> Array:
    third = _exponent(z) // 3
    size, angle = np.ldexp(np.cbrt(np.abs(_ldexp(z, -3 * third))), third), np.angle(z) / 3
    return make_complex(size * np.cos(angle), np.where(angle == 0, angle, size * np.sin(angle)))


def complex_logistic(z: Array) -> Array:
    """Beside a pole 1 + exp(-z) cancels, but cosh(z / 2) does not."""
    negative = z.real < 0
    small = np.exp(np.where(negative, z, -z))
    far = np.where(negative, small, 1) / (1 + small)
    return np.asarray(np.where(np.abs(z.real) < 1, np.exp(z / 2) / (2 * np.cosh(z / 2)), far))


def complex_atan2(y: Array, x: Array) -> Array:
    """The logarithm loses a small result's digits, so there it only chooses the branch of atan(y / x)."""
    y, x = (_ldexp(z, -_exponent(x, y)) for z in (y, x))
    plus, minus = x + 1j * y, x - 1j * y
    square = np.where(np.abs(x * x + y * y) < 0.1, plus * minus, x * x + y * y)
    whole = -1j * np.log(plus / np.sqrt(square))
    return np.asarray(np.where(np.abs(whole) < 0.5, np.arctan(y / x), whole))


def integer_divide(x: Array, y: Array) -> Array:
    """Rounds towards zero. x / 0 has all bits set, and the least integer / -1 is itself."""
    return np.where(y == 0, ~np.zeros_like(x), (x - integer_remainder(x, y)) // y)


def integer_remainder(x: Array, y: Array) -> Array:
    return np.where(y == 0, x, np.fmod(x, np.where(y == -1, 1, y)))


def integer_power(x: Array, y: Array) -> Array:
    """Wraps. A negative power truncates, so is zero unless x is 1 or -1."""
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


def _unsigned(x: Array, width: int) -> Array:
    return np.asarray(x.astype(np.uint64) & (1 << width) - 1)


def shift_left(x: Array, y: Array, width: int) -> Array:
    return np.asarray(_unsigned(x, width) << _unsigned(y, width))  # NumPy too shifts every bit out past the width


def shift_right_logical(x: Array, y: Array, width: int) -> Array:
    return np.asarray(_unsigned(x, width) >> _unsigned(y, width))


def shift_right_arithmetic(x: Array, y: Array, width: int) -> Array:
    extended = x.astype(np.int64) << 64 - width >> 64 - width
    return np.asarray(extended >> np.minimum(_unsigned(y, width), 63).astype(np.int64))


def population_count(x: Array, width: int) -> Array:
    return np.asarray(np.bitwise_count(_unsigned(x, width)))


def leading_zeros(x: Array, width: int) -> Array:
    smeared = _unsigned(x, width)
    for distance in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> distance
    return np.asarray(width - np.bitwise_count(smeared))


def multiply_high(x: Array, y: Array, width: int) -> Array:
    return np.asarray(np.multiply(x, y, dtype=object) >> width, dtype=x.dtype)
