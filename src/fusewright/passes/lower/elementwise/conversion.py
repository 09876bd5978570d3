"""`convert` and `bitcast-convert`."""

from __future__ import annotations

from fusewright.ir.graph.dtypes import F32, PRED, S32, U64, DType
from fusewright.ir.kernel.library.floats import format_of
from fusewright.ir.kernel.scalar import Scalar
from fusewright.passes.lower.elementwise.elements import Parts, is_narrow, pack, storage, unpack


def convert(element: Parts, source: DType, target: DType) -> Parts:
    if source is target:
        return element
    if target.is_complex:
        parts = tuple(_convert_real(part, source.real, target.real) for part in element)
        return parts if source.is_complex else (parts[0], parts[0].like(0))
    if source.is_complex and target is PRED:
        return (element[0].not_equal(0) | element[1].not_equal(0),)
    return (_convert_real(element[0], source.real, target),)


def _convert_real(stored: Scalar, source: DType, target: DType) -> Scalar:
    x = unpack(stored, source)
    if target is PRED:
        return x.not_equal(0)
    if target.is_integer and source.is_float:
        return pack(x.op("saturate", dtype=S32 if is_narrow(target) else target, detail=target), target)
    if target.is_float and is_narrow(target):
        return pack(x if source.is_float else _fit_f32(x, target).convert(F32), target)
    return pack(x.convert(storage(target)), target)


def _fit_f32(x: Scalar, target: DType) -> Scalar:
    """An integer that f32 holds exactly, and that rounds to the narrow type as x does: lost bits leave it odd."""
    if x.dtype.bits < 32 or format_of(target).largest < 2**24:
        return x
    for dropped in range(14, x.dtype.bits - 10, 14):
        low, fits = (1 << dropped) - 1, 1 << dropped + 10
        large = (x >= fits) | (x < -fits) if x.dtype.is_signed else x >= fits
        x = large.select((x | (x & low) + low) & ~low, x)
    return x


def bitcast(element: Parts, source: DType, target: DType) -> Parts:
    """Between types of one width. The real part of a c64 is the low half of its 64 bits."""
    if source is target:
        return element
    if source.is_complex:
        low, high = (part.bitcast(S32).convert(U64) for part in element)
        return ((low & 0xFFFFFFFF | high << 32).bitcast(target),)
    if target.is_complex:
        bits = element[0].bitcast(U64)
        return tuple(half.convert(S32).bitcast(F32) for half in (bits, bits >> 32))
    return (element[0].bitcast(storage(target)),)
