"""Moving between element types, and views of their bits."""

from __future__ import annotations

import numpy as np

from fusewright.ir.graph.dtypes import BY_NUMPY, C64, F32, PRED, DType

_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal


def dtype_of(x: np.ndarray) -> DType:
    return BY_NUMPY[x.dtype]


def widen(x: np.ndarray) -> np.ndarray:
    """The same values in the widest type of their kind."""
    dtype = dtype_of(x)
    if dtype.is_integer:
        return x.astype(np.int64 if dtype.is_signed else np.uint64, copy=False)
    return x if dtype is PRED else x.astype(np.complex128 if dtype.is_complex else np.float64, copy=False)


def convert(x: np.ndarray, to: DType) -> np.ndarray:
    """Floats round once, to nearest even. Integers wrap; from a float they truncate, saturate and take NaN to 0."""
    if x.dtype == to.numpy:
        return x
    source = dtype_of(x)
    if to is PRED:
        return np.asarray(widen(x) != 0)
    if source.is_complex and not to.is_complex:
        return convert(x.real, to)
    if to.is_integer:
        return (_saturate(widen(x), to) if source.is_float else widen(x)).astype(to.numpy)
    if to.is_float and to.bits < 32:
        return _to_odd_f32(widen(x)).astype(to.numpy)
    return (widen(x) if source.bits < 32 else x).astype(to.numpy)


def _saturate(x: np.ndarray, to: DType) -> np.ndarray:
    low = -(1 << to.bits - 1) if to.is_signed else 0
    limit = low + (1 << to.bits)  # a power of two, so exact as a float, as the largest integer is not
    wide = np.int64 if to.is_signed else np.uint64
    inside = np.where(np.isnan(x) | (x >= limit), 0, np.maximum(x, low)).astype(wide)
    return np.where(x >= limit, wide(limit - 1), inside)


def _to_odd_f32(x: np.ndarray) -> np.ndarray:
    """Round an inexact value to the f32 whose last bit is 1, so that rounding on to fewer bits rounds only once."""
    if x.dtype.kind in "iu":
        low_bits = x & 0x7FF
        odd = (x - low_bits) | (low_bits != 0).astype(x.dtype) << 11
        x = np.where(np.abs(x.astype(np.float64)) >= 2**53, odd, x)
    exact = x.astype(np.float64)
    nearest = exact.astype(np.float32)
    truncated = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(exact))
    return np.asarray(truncated | ((nearest < exact) | (nearest > exact))).view(np.float32)


def flush(x: np.ndarray, ftz: bool) -> np.ndarray:
    """With `ftz`, f32 subnormals become zeros of their sign."""
    if ftz and x.dtype == C64.numpy:
        return make_complex(flush(x.real, ftz), flush(x.imag, ftz))
    if ftz and x.dtype == F32.numpy:
        return np.where(np.abs(x) < _SMALLEST_NORMAL, np.copysign(np.float32(0), x), x)
    return x


def make_complex(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), f"c{2 * real.itemsize}")
    result.real, result.imag = real, imag  # real + 1j * imag would turn an infinite part into NaN
    return result


def bits_of(x: np.ndarray) -> np.ndarray:
    """Each element's bits, as an unsigned integer."""
    bits = x.view(f"u{x.itemsize}")
    width = dtype_of(x).bits
    return bits if width >= 8 else np.asarray(bits & (1 << width) - 1)


def order_key(x: np.ndarray) -> np.ndarray:
    """Integers in the total order of the values: -NaN < -inf < -0 < +0 < inf < NaN."""
    dtype = dtype_of(x)
    if not dtype.is_float:
        return widen(x)
    bits = bits_of(x).astype(np.uint64)
    if dtype.is_unsigned_float:
        return bits
    magnitude = (bits & (1 << dtype.bits - 1) - 1).astype(np.int64)
    keys = np.where(bits >> dtype.bits - 1, ~magnitude, magnitude)
    return np.where(keys == -1, -128, keys) if dtype.name.endswith("fnuz") else keys  # NaN has the bits of -0
