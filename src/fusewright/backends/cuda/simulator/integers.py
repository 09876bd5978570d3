"""Integer, predicate and bit instructions. Those that ignore the sign work unsigned, which saves changing views."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from fusewright.backends.cuda.simulator.operations import Operation, Value, operation, rule
from fusewright.backends.cuda.simulator.syntax import TYPES

_BITS = "(16|32|64)"
_PLAIN: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul.lo": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "neg": operator.neg,
    "abs": operator.abs,
    "min": np.minimum,
    "max": np.maximum,
}


@rule(f"(add|sub|mul.lo).[su]{_BITS}")
@rule(f"(and|or|xor).b{_BITS}")
def _wrapping(name: str, bits: str) -> Operation:
    return operation(_PLAIN[name], f"u{bits}", f"u{bits}")


@rule("(and|or|xor).(pred)")
@rule("(min|max).([su](?:16|32|64))")
def _typed(name: str, type_: str) -> Operation:
    return operation(_PLAIN[name], type_, type_)


@rule("(min|max).relu.s32")
def _not_below_zero(name: str) -> Operation:
    return operation(lambda a, b: np.maximum(_PLAIN[name](a, b), 0), "s32", "s32")


@rule("(add|min|max).([su]16)x2")
def _pairs(name: str, half: str) -> Operation:
    def compute(a: Value, b: Value) -> Value:
        low, high = (
            _PLAIN[name]((a >> at).astype(TYPES[half]), (b >> at).astype(TYPES[half])).view(np.uint16) for at in (0, 16)
        )
        return high.astype(np.uint32) << 16 | low

    return operation(compute, "u32", "u32")


@rule("(not).(pred|b16|b32|b64)")
@rule("(neg|abs).(s16|s32|s64)")
def _unary(name: str, type_: str) -> Operation:
    return operation(_PLAIN[name], type_)


@rule(f"(mul|mad).(lo|hi|wide).([su]){_BITS}")
def _product(name: str, part: str, sign: str, bits: str) -> Operation | None:
    if part == "wide" and bits == "64":
        return None
    factor = f"{'u' if part == 'lo' else sign}{bits}"
    wide = TYPES[f"{sign}{min(64, 2 * int(bits))}"]
    result = f"u{8 * wide.itemsize if part == 'wide' else bits}"
    unsigned = TYPES[result]
    products: dict[str, Callable[[Value, Value], Value]] = {
        "lo": operator.mul,
        "hi": _high_product if bits == "64" else lambda a, b: (a.astype(wide) * b >> int(bits)).astype(unsigned),
        "wide": lambda a, b: (a.astype(wide) * b).view(unsigned),
    }
    multiply = products[part]
    if name == "mul":
        return operation(multiply, factor, factor)
    return operation(lambda a, b, c: multiply(a, b) + c, factor, factor, result)


def _high_product(a: Value, b: Value) -> Value:
    x, y = a.view(np.uint64), b.view(np.uint64)
    x_low, x_high, y_low, y_high = x & 0xFFFFFFFF, x >> 32, y & 0xFFFFFFFF, y >> 32
    middle = x_high * y_low + (x_low * y_low >> 32)
    high = x_high * y_high + (middle >> 32) + (x_low * y_high + (middle & 0xFFFFFFFF) >> 32)
    return high - (a < 0) * y - (b < 0) * x if a.dtype.kind == "i" else high


@rule(f"(div|rem).([su]){_BITS}")
def _division(name: str, sign: str, bits: str) -> Operation:
    quotient = operator.floordiv if sign == "u" else lambda a, b: (a - np.fmod(a, b)) // b
    return operation(quotient if name == "div" else np.fmod, sign + bits, sign + bits)


@rule("(add|sub)(c?)(.cc|).[su](32|64)")
def _carrying(name: str, takes_carry: str, gives_carry: str, bits: str) -> Operation:
    def compute(a: Value, b: Value, carry: Value = np.False_) -> Value:
        if name == "add":
            result = a + b + carry
            carry = (result < a) | (result == a) & carry
        else:
            result = a - b - carry
            carry = (a < b) | (a == b) & carry
        return (result, carry) if gives_carry else result

    return operation(compute, f"u{bits}", f"u{bits}", *["pred"] * len(takes_carry), results=1 + bool(gives_carry))


@rule(f"(shl).(b){_BITS}")
@rule(f"(shr).([bus]){_BITS}")
def _shift(name: str, sign: str, bits: str) -> Operation:
    # Like PTX, NumPy shifts everything out when the count is the width or more.
    shift, type_ = operator.lshift if name == "shl" else operator.rshift, sign + bits
    if bits == "16":
        return operation(lambda a, count: shift(a, count).astype(TYPES[type_]), type_, "u32")
    return operation(shift, type_, type_ if bits == "32" else "u32")


@rule("shf.([lr]).(wrap|clamp).b32")
def _funnel_shift(direction: str, mode: str) -> Operation:
    def compute(low: Value, high: Value, count: Value) -> Value:
        count = count & 31 if mode == "wrap" else np.minimum(count, 32)
        return high << count | low >> 32 - count if direction == "l" else high << 32 - count | low >> count

    return operation(compute, "u32", "u32", "u32")


@rule(f"setp.(eq|ne|lt|le|gt|ge).([su]){_BITS}")
@rule(f"setp.(eq|ne).(b){_BITS}")
@rule(f"setp.(lo|ls|hi|hs).(u){_BITS}")
def _comparison(name: str, sign: str, bits: str) -> Operation:
    name = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}.get(name, name)
    return operation(getattr(operator, name), sign + bits, sign + bits)


@rule("selp.([bsu](?:16|32|64)|f32|f64)")
def _select(type_: str) -> Operation:
    return operation(lambda a, b, p: np.where(p, a, b) if p.ndim else a if p else b, type_, type_, "pred")


@rule("mov.([bsu](?:16|32|64)|f32|f64|pred)")
@rule("cvta(?:.to)?.(?:global|shared|local|const|param).(u64)")  # an address names its region in every space
def _move(type_: str) -> Operation:
    return operation(lambda a: a, type_)


def repacking(bits: int, pieces: int, joins: bool) -> Operation:
    """A `mov` between a register and a vector of its pieces, low first."""
    width = bits // pieces
    whole, piece, starts = TYPES[f"u{bits}"], TYPES[f"u{width}"], range(0, bits, width)
    if joins:
        return Operation(lambda *parts: sum(x.astype(whole) << at for x, at in zip(parts, starts)), (piece,) * pieces)
    return Operation(lambda x: tuple((x >> at).astype(piece) for at in starts), (whole,), pieces)


def _bit_length(x: Value) -> Value:
    for shift in (1, 2, 4, 8, 16, 32):
        x = x | x >> shift
    return np.bitwise_count(x).astype(np.uint32)


@rule("(popc|clz|brev).b(32|64)")
def _bit_count(name: str, bits: str) -> Operation:
    width = int(bits)
    computations: dict[str, Callable[[Value], Value]] = {
        "popc": lambda x: np.bitwise_count(x).astype(np.uint32),
        "clz": lambda x: width - _bit_length(x),
        "brev": lambda x: sum((x >> at & 1) << width - 1 - at for at in range(width)),
    }
    return operation(computations[name], f"u{bits}")


@rule("bfe.([su])(32|64)")
def _extract_field(sign: str, bits: str) -> Operation:
    ones = ~TYPES[f"u{bits}"].type(0)

    def compute(a: Value, start: Value, length: Value) -> Value:
        start, length = start & 0xFF, length & 0xFF
        outside = ones << length
        if sign == "u":
            return a >> start & ~outside
        field = (a >> start.astype(a.dtype)).view(ones.dtype)  # bits beyond the top repeat the sign
        top = field >> np.minimum(length - 1, int(bits) - 1) & 1
        return field & ~outside | outside * (top * (length != 0))

    return operation(compute, sign + bits, "u32", "u32")


@rule("bfi.b(32|64)")
def _insert_field(bits: str) -> Operation:
    ones = ~TYPES[f"u{bits}"].type(0)

    def compute(field: Value, into: Value, start: Value, length: Value) -> Value:
        mask = ~(ones << (length & 0xFF)) << (start & 0xFF)
        return into & ~mask | field << (start & 0xFF) & mask

    return operation(compute, f"u{bits}", f"u{bits}", "u32", "u32")


@rule("prmt.b32")
def _permute_bytes() -> Operation:
    def compute(a: Value, b: Value, selectors: Value) -> Value:
        result = np.uint32(0)
        for at in range(4):
            selector = selectors >> 4 * at
            source = np.where(selector & 4, b, a) if selector.ndim else b if selector & 4 else a
            byte = source >> 8 * (selector & 3) & 0xFF
            if selector.ndim or selector & 8:
                byte = np.where(selector & 8, (byte >> 7) * 0xFF, byte)
            result = result | byte << 8 * at
        return result

    return operation(compute, "u32", "u32", "u32")
