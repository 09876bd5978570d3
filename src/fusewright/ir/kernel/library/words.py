"""Sums of products of narrow numbers, of which each s32 holds a few."""

from __future__ import annotations

from fusewright.ir.graph.dtypes import BF16, F32, S32, U32, DType
from fusewright.ir.kernel.library.registry import function
from fusewright.ir.kernel.scalar import Scalar


@function(cost=16)
def multiply_add_words(x: Scalar, y: Scalar, total: Scalar, types: tuple[DType, DType]) -> Scalar:
    """The products, place by place from the highest, are added to the total."""
    for shift in reversed(range(0, S32.bits, types[0].bits)):
        first, second = (_part(word, shift, dtype) for word, dtype in zip((x, y), types))
        total = first.multiply_add(second, total) if total.dtype.is_float else total + first * second
    return total


@function(cost=6)
def multiply_add_moderate_pairs(x: Scalar, y: Scalar, total: Scalar, types: tuple[DType, DType]) -> Scalar:
    """The same for bf16, where no factor is a NaN, and no factor, product or sum is subnormal."""
    return x.op("multiply_add_words", y, total, dtype=F32, detail=types)


@function(cost=4)
def pack(*parts: Scalar) -> Scalar:
    """Unsigned integers that fill a word, the first in its lowest bits."""
    word = parts[0].convert(U32)
    for n, part in enumerate(parts[1:], 1):
        word |= part.convert(U32) << n * part.dtype.bits
    return word


def _part(word: Scalar, shift: int, dtype: DType) -> Scalar:
    if dtype is BF16:
        return (word & -1 << 16 if shift else word << 16).bitcast(F32)
    return (word >> shift).convert(dtype).convert(S32)
