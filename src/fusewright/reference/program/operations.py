"""The core ops of kernels. Where one's result is unspecified, it is whatever NumPy gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.ir.graph.dtypes import DType
from fusewright.ir.graph.fused import fma32, fma64
from fusewright.ir.kernel import ir

# These move bits, and so never flush a subnormal.
_MOVES = frozenset({"select", "bitcast", "negate", "abs", "copy_sign"})


def evaluate(op: ir.Op, args: list[Any], flushed: frozenset[DType]) -> Any:
    flushes = flushed and op.opcode not in _MOVES
    if flushes:
        args = [_flush(x) if arg.dtype in flushed else x for arg, x in zip(op.args, args)]
    if op.opcode == "bitcast":
        return args[0].view(op.dtype.numpy)
    result = args[0].astype(op.dtype.numpy) if op.opcode == "convert" else _FUNCTIONS[op.opcode](*args)
    return _flush(result) if flushes and op.dtype in flushed else result


def _flush(x: Any) -> Any:
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, np.copysign(np.zeros_like(x), x), x)


def _bits(x: Any) -> Any:
    return x.view(f"u{x.itemsize}")


def _divide(a: Any, b: Any) -> Any:
    return np.divide(a, b) if a.dtype.kind == "f" else np.floor_divide(np.subtract(a, np.fmod(a, b)), b)


def _multiply_add(a: Any, b: Any, c: Any) -> Any:
    """An f32 product is exact in f64, which is as good as rounding once and far quicker."""
    return np.add(np.multiply(a, b, dtype=np.float64), c).astype(a.dtype)


def _extremum(choose: np.ufunc, join_signs: np.ufunc) -> Callable[[Any, Any], Any]:
    def function(a: Any, b: Any) -> Any:
        if a.dtype.kind != "f":
            return choose(a, b)
        return np.where(a == b, join_signs(_bits(a), _bits(b)).view(a.dtype), choose(a, b))

    return function


def _leading_zeros(x: Any) -> Any:
    smeared = _bits(x)
    for step in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> step
    return np.bitwise_count(~smeared).astype(x.dtype)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "negate": np.negative,
    "multiply_add": _multiply_add,
    "fma": lambda *args: (fma32 if args[0].itemsize == 4 else fma64)(*map(np.asarray, np.broadcast_arrays(*args))),
    "divide": _divide,
    "remainder": np.fmod,
    "minimum": _extremum(np.minimum, np.bitwise_or),
    "maximum": _extremum(np.maximum, np.bitwise_and),
    "abs": np.abs,
    "copy_sign": np.copysign,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "truncate": np.trunc,
    "round_even": np.rint,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "count_ones": lambda x: np.bitwise_count(_bits(x)).astype(x.dtype),
    "leading_zeros": _leading_zeros,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "select": np.where,
}
