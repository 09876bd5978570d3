"""`compare`."""

from __future__ import annotations

from fusewright.ir.graph.dtypes import PRED, DType, signed
from fusewright.ir.kernel.scalar import Scalar
from fusewright.passes.lower.elementwise.elements import Parts, unpack

_CORE = {"EQ": "equal", "NE": "not_equal", "LT": "less", "LE": "less_equal"}
_MIRRORED = {"GT": "LT", "GE": "LE"}


def compare(first: Parts, second: Parts, dtype: DType, direction: str, total_order: bool = False) -> Scalar:
    if direction in _MIRRORED:
        first, second, direction = second, first, _MIRRORED[direction]
    x, y = unpack(first[0], dtype), unpack(second[0], dtype)
    if total_order and x.dtype.is_float:
        x, y = _order_key(x), _order_key(y)
    if dtype.is_complex:  # by the real parts, and then by the imaginary ones
        rest = compare(first[1:], second[1:], dtype.real, direction, total_order)
        if direction == "NE":
            return x.not_equal(y) | rest
        return x.equal(y) & rest if direction == "EQ" else (x < y) | x.equal(y) & rest
    if dtype is PRED and direction in ("LT", "LE"):
        return ~x & y if direction == "LT" else ~x | y
    return x.op(_CORE[direction], y, dtype=PRED)


def _order_key(x: Scalar) -> Scalar:
    """An integer that sorts as -NaN < -inf < -0 < +0 < inf < NaN: a negative float has its magnitude flipped."""
    top = x.dtype.bits - 1
    bits = x.bitcast(signed(x.dtype.bits))
    return bits ^ (bits >> top & (1 << top) - 1)
