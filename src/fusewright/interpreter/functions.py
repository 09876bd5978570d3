"""Elementwise functions that NumPy lacks, or defines otherwise than HLO. They take arrays of the widest types."""

from __future__ import annotations

import math

import numpy as np

from fusewright.interpreter.numbers import make_complex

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
    negative = x.real < 0
    small = np.exp(np.where(negative, x, -x))
    return np.asarray(np.where(negative, small, 1) / (1 + small))


def rsqrt(x: Array) -> Array:
    return np.asarray(1 / np.sqrt(x))


def erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def complex_sign(z: Array) -> Array:
    size = np.abs(z)
    return np.where(size == 0, z, make_complex(z.real / size, z.imag / size))


def complex_log1p(z: Array) -> Array:
    x, y = z.real, z.imag
    near_zero = 0.5 * np.log1p(x * (2 + x) + y * y)
    return make_complex(np.where(np.abs(z) < 0.5, near_zero, np.log(np.hypot(1 + x, y))), np.arctan2(y, 1 + x))


def complex_cbrt(z: Array) -> Array:
    size, angle = np.cbrt(np.abs(z)), np.angle(z) / 3
    return make_complex(size * np.cos(angle), size * np.sin(angle))


def complex_atan2(y: Array, x: Array) -> Array:
    return np.asarray(-1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)))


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
