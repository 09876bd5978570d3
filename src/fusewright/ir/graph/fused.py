"""Exactly rounded fused multiply-adds, which NumPy lacks."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np


def fma32(a: Any, b: Any, c: Any) -> Any:
    product = a.astype(np.float64) * b  # exact
    total = product + c
    result = total.astype(np.float32)
    # Rounding twice can only go wrong from halfway between two floats, where the low bits are zero.
    if np.count_nonzero((total.view(np.uint64) & 0x0FFFFFFF == 0) & (result != total)):
        return sum_rounded_to_odd(product, c.astype(np.float64)).astype(np.float32)
    return result


def fma64(a: Any, b: Any, c: Any) -> Any:
    """By Boldo and Melquiond's emulation, and in rationals where its steps would overflow or underflow."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, total_error = _two_sum(c, product)
    result = total + sum_rounded_to_odd(total_error, product_error)
    doubtful = ~(np.isfinite(result) & (abs(product) > 2.0**-900))
    if not np.count_nonzero(doubtful):
        return result
    finite_factors = np.isfinite(a) & np.isfinite(b)
    result = np.where(doubtful, np.where(finite_factors & np.isinf(c), c, total), result)
    hard = doubtful & finite_factors & np.isfinite(c) & (a != 0) & (b != 0)
    operands = (np.broadcast_to(x, result.shape)[hard].tolist() for x in (a, b, c))
    result[hard] = list(map(_rational_fma, *operands))
    return result


def _rational_fma(a: float, b: float, c: float) -> float:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _halves(x: Any) -> tuple[Any, Any]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _two_sum(x: Any, y: Any) -> tuple[Any, Any]:
    total = x + y
    y_part = total - x
    return total, (x - (total - y_part)) + (y - y_part)


def sum_rounded_to_odd(x: Any, y: Any) -> Any:
    """Of f64. Rounding it on to a narrower type gives what rounding the exact sum would."""
    total, error = _two_sum(x, y)
    bits, inexact = total.view(np.int64), abs(error) > 0
    rounded_outwards = inexact & (bits ^ error.view(np.int64) < 0)
    return (bits - rounded_outwards | inexact).view(np.float64)
