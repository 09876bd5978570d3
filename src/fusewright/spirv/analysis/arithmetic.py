"""What integer instructions give, as expressions of their operands or else as ranges."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir.indexing import Index
from fusewright.spirv.analysis.symbols import Range, Symbols, fits, limits

_CLAMPS = ("SMin", "SMax", "SClamp", "UMin", "UMax", "UClamp")


def multiples(op: str, constants: Sequence[int | None], width: int) -> list[int]:
    """The factor of each operand, if the result is a sum of them. `constants` has the values of those that have one."""
    match op, constants:
        case "OpIAdd", _:
            return [1, 1]
        case "OpISub", _:
            return [1, -1]
        case "OpSNegate", _:
            return [-1]
        case "OpCopyObject" | "OpBitcast", _:
            return [1]
        case "OpIMul", [_, int(factor)]:
            return [factor, 0]
        case "OpIMul", [int(factor), _]:
            return [0, factor]
        case "OpShiftLeftLogical", [_, int(bits)] if 0 <= bits < width:
            return [1 << bits, 0]
    return []


def divide(symbols: Symbols, op: str, operands: Sequence[Index], width: int) -> Index | None:
    """A quotient or remainder by a constant."""
    division = _division(op, operands, width)
    if division is None:
        return None
    dividend, (divisor, is_remainder) = operands[0], division
    if dividend.lo >= 0 and fits(dividend, width) and len(dividend.divisions()) < 3:
        return dividend % divisor if is_remainder else dividend // divisor
    if op in ("OpShiftRightLogical", "OpUDiv") and divisor.bit_count() == 1:
        return _shift_right(symbols, dividend, divisor, width)
    return None


def _shift_right(symbols: Symbols, dividend: Index, divisor: int, width: int) -> Index | None:
    """A byte address as an element: `(x + 4 * i) >> 2` is `(x >> 2) + i` in all but its two highest bits."""
    whole = {atom: factor // divisor for atom, factor in dividend.terms.items() if factor % divisor == 0}
    if not whole:
        return None
    quotient = Index(whole, dividend.const // divisor)
    rest = dividend - quotient * divisor
    if rest.terms:
        quotient += symbols.value(("shifted", rest, divisor), symbols.level(rest), width, size=symbols.size(rest))
    carry = symbols.variable(("carry", dividend, divisor, width), symbols.level(dividend), (0, divisor), usual=(0, 0))
    symbols.carries[carry] = bits = width + 1 - divisor.bit_length()
    return quotient + carry.index * (1 << bits)


def bounds(name: str, operands: Sequence[Index], width: int) -> Range | None:
    """The range of a result that has no expression. `name` is an opcode, or a member of GLSL.std.450."""
    if name == "OpBitwiseAnd" and (masks := [each.hi for each in operands if each.lo >= 0 and fits(each, width)]):
        return 0, min(masks)
    if name in ("OpBitwiseOr", "OpBitwiseXor") and all(each.lo >= 0 and fits(each, width) for each in operands):
        return 0, (1 << max(each.hi for each in operands).bit_length()) - 1
    if name in ("OpSelect", "OpPhi"):
        choices = operands[name == "OpSelect" :]
        return min(each.lo for each in choices), max(each.hi for each in choices)
    if (division := _division(name, operands, width)) and division[1]:
        # Vulkan leaves the signed remainder of a negative number undefined, and drivers give either sign.
        return (0 if name == "OpUMod" else 1 - division[0]), division[0] - 1
    if name not in _CLAMPS:
        return None
    whole = limits(width, signed=name[0] == "S")
    los, his = zip(*((each.lo, each.hi) if whole[0] <= each.lo and fits(each, width) else whole for each in operands))
    if name.endswith("Clamp"):
        return min(los[1:]), max(his[1:])
    return (min(los), min(his)) if name.endswith("Min") else (max(los), max(his))


def disjoint_sum(operands: Sequence[Index]) -> Index | None:
    """`x | y` as `x + y`, where `y` has only low bits and `x` has none of them."""
    for high, low in (operands, operands[::-1]):
        unit = 1 << max(low.hi, 0).bit_length()
        if low.lo >= 0 and all(factor % unit == 0 for factor in (high.const, *high.terms.values())):
            return high + low
    return None


def _division(op: str, operands: Sequence[Index], width: int) -> tuple[int, bool] | None:
    """The positive constant that an operation divides a natural number by, and whether it gives the remainder."""
    if len(operands) != 2 or operands[1].terms:
        return None
    by = operands[1].const
    if op in ("OpShiftRightLogical", "OpShiftRightArithmetic") and 0 <= by < width - 1:
        return 1 << by, False
    if op == "OpBitwiseAnd" and by >= 0 and by & by + 1 == 0:
        return by + 1, True
    if op in ("OpUDiv", "OpSDiv", "OpUMod", "OpSMod", "OpSRem") and by > 0:
        return by, not op.endswith("Div")
    return None
