"""Ops on integers and predicates, with XLA's answers where C has none.

`width` is that of the HLO type: a 2- or 4-bit integer arrives extended to a byte, and is wrapped afterwards.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir.graph.dtypes import signed, unsigned
from fusewright.ir.kernel.ir import Const
from fusewright.ir.kernel.scalar import Scalar

PRED_OPS = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and", "subtract": "xor"} | {
    opcode: opcode for opcode in ("and", "or", "xor", "not")
}


def apply(opcode: str, width: int, operands: Sequence[Scalar]) -> Scalar:
    x, y = operands[0], operands[-1]
    match opcode:
        case "add" | "subtract" | "multiply" | "negate" | "minimum" | "maximum" | "and" | "or" | "xor" | "not":
            return x.op(opcode, *operands[1:])
        case "abs":
            return x.op("maximum", -x) if x.dtype.is_signed else x
        case "sign":
            return (x.op("maximum", -1) if x.dtype.is_signed else x).op("minimum", 1)
        case "divide" | "remainder":
            return _divide(opcode, x, y)
        case "power":
            return x.op("integer_power", y)
        case "mulhi":
            return x * y >> width if width < 8 else x.op("multiply_high", y)
        case "popcnt":
            return _zero_extended(x, width).op("count_ones").bitcast(x.dtype)
        case "count-leading-zeros":
            zeros = _zero_extended(x, width).op("leading_zeros").bitcast(x.dtype)
            return zeros - (8 - width) if width < 8 else zeros
        case "shift-left":
            return _shift_out("shift_left", x, y, width)
        case "shift-right-logical":
            return _shift_out("shift_right", _zero_extended(x, width), y, width).bitcast(x.dtype)
        case "shift-right-arithmetic":
            amount = y.bitcast(unsigned(y.dtype.bits)).op("minimum", width - 1)
            extended = _sign_extended(x, width)
            return (extended >> amount.bitcast(extended.dtype)).bitcast(x.dtype)
    raise KeyError(opcode)


def _zero_extended(x: Scalar, width: int) -> Scalar:
    bits = x.bitcast(unsigned(x.dtype.bits))
    return bits & (1 << width) - 1 if width < 8 else bits


def _sign_extended(x: Scalar, width: int) -> Scalar:
    bits = x.bitcast(signed(x.dtype.bits))
    return bits << 8 - width >> 8 - width if width < 8 else bits


def _shift_out(opcode: str, x: Scalar, amount: Scalar, width: int) -> Scalar:
    """The amount is unsigned, and from the width on nothing is left."""
    if isinstance(amount.value, Const):
        return x.op(opcode, amount.value.bits) if amount.value.bits < width else x.like(0)
    return (amount.bitcast(unsigned(x.dtype.bits)) < width).select(x.op(opcode, amount.bitcast(x.dtype)), 0)


def _divide(opcode: str, x: Scalar, y: Scalar) -> Scalar:
    """x / 0 has all bits set and x % 0 is x. MIN / -1 is MIN and MIN % -1 is 0, as they are with a divisor of 1."""
    by_zero = x.like(-1) if opcode == "divide" else x
    if isinstance(y.value, Const):
        if y.value.number == -1:
            return -x if opcode == "divide" else x.like(0)
        return x.op(opcode, y) if y.value.number else by_zero
    traps = y.equal(0)
    if x.dtype.is_signed:
        traps |= x.equal(1 << x.dtype.bits - 1) & y.equal(-1)
    quotient = x.op("divide", divisor := traps.select(1, y))  # which a floor or a divmod wants with the remainder
    return y.equal(0).select(by_zero, quotient if opcode == "divide" else x - quotient * divisor)
