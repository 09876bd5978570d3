"""Scalar identities that lowering and unrolling expose. Arithmetic on literals is left to the code generator."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np

from fusewright.ir.graph.dtypes import BF16, F16, F32, PRED, DType
from fusewright.ir.kernel.ir import CONTRACTIBLE, ROUGH, Const, IndexValue, Op, Value, const, const_from_bits

MakeOp = Callable[..., Value]

_COMPARISONS = {"less": operator.lt, "less_equal": operator.le, "equal": operator.eq, "not_equal": operator.ne}


def _select(make: MakeOp, opcode: str, dtype: DType, args: tuple[Value, ...], detail: Any) -> Value | None:
    condition, on_true, on_false = args
    if isinstance(condition, Const):
        return on_true if condition.bits else on_false
    return on_true if on_true is on_false else None


def _logic(make: MakeOp, opcode: str, dtype: DType, args: tuple[Value, ...], detail: Any) -> Value | None:
    if dtype is PRED:
        for known, other in (args, args[::-1]):
            if isinstance(known, Const):
                return other if bool(known.bits) == (opcode == "and") else known
    return None


def _compare(make: MakeOp, opcode: str, dtype: DType, args: tuple[Value, ...], detail: Any) -> Value | None:
    """Of integers. Those that were widened are compared as they were, in more lanes."""
    first, second = args
    if first.dtype.is_float:
        return None
    holds = _COMPARISONS[opcode]
    if first is second:
        return const(PRED, holds(0, 0))
    (low, high), (least, most) = _range(first), _range(second)
    differences = (low - most, high - least, min(max(0, low - most), high - least))
    if len(outcomes := {holds(difference, 0) for difference in differences}) == 1:
        return const(PRED, outcomes.pop())
    narrow = {x.args[0].dtype for x in args if _is_widened(x)}
    if len(narrow) == 1 and (own := narrow.pop()) is not PRED and all(_is_widened(x) or _is_of(own, x) for x in args):
        return make(opcode, dtype, *(x.args[0] if _is_widened(x) else make("convert", own, x) for x in args))
    return None


def _range(value: Value, depth: int = 4) -> tuple[int, int]:
    """The least and the greatest that an integer can be."""
    if isinstance(value, Const):
        return int(value.number), int(value.number)
    low, high = _limits(value.dtype)
    if isinstance(value, IndexValue) and low <= value.index.lo and value.index.hi <= high:
        return value.index.lo, value.index.hi
    if not isinstance(value, Op) or not depth:
        return low, high
    if _is_widened(value):
        return _range(value.args[0], depth - 1)
    if value.opcode in ("select", "minimum", "maximum"):
        lows, highs = zip(*(_range(x, depth - 1) for x in value.args[-2:]))
        return (max if value.opcode == "maximum" else min)(lows), (min if value.opcode == "minimum" else max)(highs)
    return low, high


def _limits(dtype: DType) -> tuple[int, int]:
    return (-(1 << dtype.bits - 1), (1 << dtype.bits - 1) - 1) if dtype.is_signed else (0, (1 << dtype.bits) - 1)


def _is_widened(value: Value) -> TypeGuard[Op]:
    source = value.args[0].dtype if isinstance(value, Op) and value.opcode == "convert" else None
    return source is not None and (source is PRED or value.dtype.holds(source))


def _is_of(dtype: DType, value: Value) -> bool:
    low, high = _limits(dtype)
    return isinstance(value, Const) and low <= value.number <= high


def _cast(make: MakeOp, opcode: str, dtype: DType, args: tuple[Value, ...], detail: Any) -> Value | None:
    (source,) = args
    if source.dtype is dtype:
        return source
    if isinstance(source, Const) and dtype.is_integer and source.dtype.is_integer:
        return const(dtype, source.number)
    if opcode == "bitcast" and isinstance(source, Const):
        return const_from_bits(dtype, source.bits)
    if opcode == "bitcast" and isinstance(source, Op) and source.opcode == "bitcast":
        return make("bitcast", dtype, *source.args)
    return None


def _extremum(make: MakeOp, opcode: str, dtype: DType, args: tuple[Value, ...], detail: Any) -> Value | None:
    """Clamping a constant start gives a constant index."""
    first, second = args
    if dtype.is_integer and isinstance(first, Const) and isinstance(second, Const):
        return first if (first.number < second.number) == (opcode == "minimum") else second
    return None


def _contract(make: MakeOp, opcode: str, dtype: DType, args: tuple[Value, ...], detail: Any) -> Value | None:
    """Decided here and not by the code generator, so that every copy of an expression rounds alike."""
    first, second = args
    if isinstance(second, Op) and second.detail in (CONTRACTIBLE, ROUGH):
        factor = second.args[0] if opcode == "add" else make("negate", dtype, second.args[0])
        return make("multiply_add", dtype, factor, second.args[1], first)
    if isinstance(first, Op) and first.detail in (CONTRACTIBLE, ROUGH):
        return make("multiply_add", dtype, *first.args, second if opcode == "add" else make("negate", dtype, second))
    return None


def _fraction(make: MakeOp, opcode: str, dtype: DType, args: tuple[Value, ...], detail: Any) -> Value | None:
    """The quotient by 1, or by a larger power of two, is exact and never overflows."""
    x, divisor = args
    if not isinstance(divisor, Const) or not 1 <= divisor.number <= 2.0**64 or math.frexp(divisor.number)[0] != 0.5:
        return None
    quotient = make("truncate", dtype, make("multiply", dtype, x, const(dtype, 1 / divisor.number)))
    return make("copy_sign", dtype, make("multiply_add", dtype, quotient, const(dtype, -divisor.number), x), x)


def _widen(make: MakeOp, opcode: str, dtype: DType, args: tuple[Value, ...], detail: Any) -> Value | None:
    """A narrow float that passes from one op to the next is rounded where it lies, and never packed."""
    (code,) = args
    if isinstance(code, Const):
        widened = np.array(code.bits, code.dtype.numpy).view(detail.numpy).astype(np.float32)
        return const_from_bits(F32, int(widened.view(np.uint32)))
    if detail in (F16, BF16) and _is_call(code, "narrow", detail) and code.args[0].dtype is F32:
        return make("round_to", F32, *code.args, detail=detail)
    return None


def _narrow(make: MakeOp, opcode: str, dtype: DType, args: tuple[Value, ...], detail: Any) -> Value | None:
    (source,) = args
    if _is_call(source, "widen", detail):
        return source.args[0]
    if _is_call(source, "round_to", detail):
        return make("narrow", dtype, *source.args, detail=detail)
    return None


def _is_call(value: Value, opcode: str, detail: Any) -> TypeGuard[Op]:
    return isinstance(value, Op) and value.opcode == opcode and value.detail is detail


# Each gives a simpler value for an op, built with `make`, or None.
FOLDS = {
    "select": _select,
    "and": _logic,
    "or": _logic,
    **dict.fromkeys(_COMPARISONS, _compare),
    "convert": _cast,
    "bitcast": _cast,
    "minimum": _extremum,
    "maximum": _extremum,
    "add": _contract,
    "subtract": _contract,
    "fmod": _fraction,
    "widen": _widen,
    "narrow": _narrow,
}
