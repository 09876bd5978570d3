"""Floating-point instructions and conversions. An `.approx` one is as exact as NumPy."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.backends.cuda.simulator.operations import Operation, Value, operation, rule
from fusewright.backends.cuda.simulator.syntax import TYPES
from fusewright.ir.graph.fused import fma32, fma64, sum_rounded_to_odd

_FLOAT = "(f32|ftz.f32|f64)"
_INTEGER = "([su](?:8|16|32|64))"
_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal
_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": operator.abs,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "ex2": np.exp2,
}


def flush(x: Value) -> Value:
    """Subnormal f32 values become zeros of the same sign."""
    return x * (abs(x) >= _SMALLEST_NORMAL) if x.dtype == np.float32 else x


def _on_floats(compute: Callable[..., Value], spelling: str, arity: int) -> Operation:
    """`spelling` is the operands' type, after `ftz.` if the instruction has it."""
    types = [spelling.removeprefix("ftz.")] * arity
    if spelling.startswith("ftz."):
        return operation(lambda *operands: flush(compute(*map(flush, operands))), *types)
    return operation(compute, *types)


@rule(f"(add|sub|mul)(?:.rn)?.{_FLOAT}")
@rule(f"(div).(?:rn|full|approx).{_FLOAT}")
def _binary(name: str, type_: str) -> Operation:
    return _on_floats(_FUNCTIONS[name], type_, 2)


@rule(f"(neg|abs).{_FLOAT}")
@rule(f"(sqrt|rcp).rn.{_FLOAT}")
def _unary(name: str, type_: str) -> Operation:
    return _on_floats(_FUNCTIONS[name], type_, 1)


@rule("(sqrt|rcp|rsqrt|ex2).approx.(f32|ftz.f32)")
def _approximation(name: str, type_: str) -> Operation:
    return _on_floats(lambda x: _FUNCTIONS[name](x.astype(np.float64)).astype(np.float32), type_, 1)


@rule(f"(?:fma|mad).rn.{_FLOAT}")
def _fused(type_: str) -> Operation:
    return _on_floats(fma64 if type_ == "f64" else fma32, type_, 3)


@rule("fma.rn.(f16|bf16)")
def _fused_narrow(type_: str) -> Operation:
    def compute(*operands: Value) -> Value:
        a, b, c = (x.astype(np.float64) for x in operands)
        exact = sum_rounded_to_odd(a * b, c)
        # NumPy's bf16 comes by way of f32, so that has to be rounded to odd as well.
        single = exact.astype(np.float32)
        inexact, outwards = abs(single - exact) > 0, abs(single) > abs(exact)
        return (single.view(np.uint32) - outwards | inexact).view(np.float32).astype(TYPES[type_])

    return _on_floats(compute, type_, 3)


@rule("copysign.(f32|f64)")
def _copy_sign(type_: str) -> Operation:
    return _on_floats(lambda sign, magnitude: np.copysign(magnitude, sign), type_, 2)


@rule("(min|max).(ftz.|)(NaN.|)(f32)")
@rule("(min|max).()()(f64)")
def _extreme(name: str, ftz: str, nan_wins: str, type_: str) -> Operation:
    bits, dtype = TYPES[f"u{type_[1:]}"], TYPES[type_]
    nan = bits.type(np.iinfo(bits).max >> 1).view(dtype)  # the canonical one
    pick = np.minimum if name == "min" else np.maximum
    of_equals = operator.or_ if name == "min" else operator.and_  # puts -0.0 below +0.0

    def compute(a: Value, b: Value) -> Value:
        if not nan_wins:  # NumPy's `fmax` may let a signalling one win
            a, b = np.where(a != a, b, a), np.where(b != b, a, b)
        result = np.where(a == b, of_equals(a.view(bits), b.view(bits)).view(dtype), pick(a, b))
        result[result != result] = nan
        return result

    return _on_floats(compute, ftz + type_, 2)


@rule(f"setp.(eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan).{_FLOAT}")
def _comparison(name: str, type_: str) -> Operation:
    tests: dict[str, Callable[[Value, Value], Value]] = {
        **{ordered: getattr(operator, ordered) for ordered in ("eq", "lt", "le", "gt", "ge")},
        "ne": lambda a, b: (a < b) | (a > b),
        "num": lambda a, b: (a == a) & (b == b),
        "neu": operator.ne,
    }
    if name in tests:
        return _on_floats(tests[name], type_, 2)
    opposite = tests[{"equ": "ne", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "nan": "num"}[name]]
    return _on_floats(lambda a, b: ~opposite(a, b), type_, 2)


@rule(f"cvt.(){_INTEGER}.{_INTEGER}")
@rule(f"cvt.rn.(ftz.|)(f32|f64).{_INTEGER}")
@rule("cvt.rn.(ftz.|)(f32|f16).(f64)")
@rule("cvt.rn.(ftz.|)(f16).(f32)")
@rule("cvt.(ftz.|)(f32|f64).(f16|bf16|f32)")
def _cast(ftz: str, target: str, source: str) -> Operation:
    dtype = TYPES[target]
    return _on_floats(lambda x: x.astype(dtype), ftz + source, 1)


@rule("cvt.rn.bf16x2.f32")
def _to_pair() -> Operation:
    def compute(*numbers: Value) -> Value:
        high, low = (x.astype(TYPES["bf16"]).view(np.uint16).astype(np.uint32) for x in numbers)
        return high << np.uint32(16) | low

    return operation(compute, "f32", "f32")


@rule(r"cvt.(r[nzmp]i).(ftz.|)(f32|f64).\3")
def _round(rounding: str, ftz: str, type_: str) -> Operation:
    return _on_floats(_ROUNDINGS[rounding], ftz + type_, 1)


@rule(f"cvt.(r[nzmp]i).(ftz.|)(?:sat.)?{_INTEGER}.(f32|f64)")
def _saturate(rounding: str, ftz: str, target: str, source: str) -> Operation:
    dtype: np.dtype[Any] = TYPES[target]
    limits = np.iinfo(dtype)
    top_bit = TYPES[f"u{limits.bits}"].type(1 << limits.bits - 1).view(dtype)
    for_nan = top_bit if source == "f64" or limits.bits == 64 else dtype.type(0)

    def compute(x: Value) -> Value:
        whole = _ROUNDINGS[rounding](x)
        result = whole.astype(dtype)
        outside = ~((whole >= float(limits.min)) & (whole < float(limits.max + 1)))
        if not np.count_nonzero(outside):
            return result
        nearest = np.where(x > 0, dtype.type(limits.max), dtype.type(limits.min))
        return np.where(outside, np.where(x != x, for_nan, nearest), result)

    return _on_floats(compute, ftz + source, 1)
