"""Literal numbers between text and words."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Sequence
from fractions import Fraction

from fusewright.spirv.grammar import WORD_TYPES, NumberType
from fusewright.spirv.integers import integer_value, wrap

_INTEGER = re.compile(r"([-+]?)(?:0[xX]([0-9a-fA-F]+)|(0[0-7]*)|([1-9][0-9]{0,30}))")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,4})?")
_HEX_FLOAT = re.compile(r"[-+]?0[xX]([0-9a-fA-F]*)\.?([0-9a-fA-F]*)[pP]([-+]?[0-9]{1,5})")


def parse_number(text: str, number: NumberType) -> list[int]:
    """The words of a literal, low word first. Raises ValueError with the cause."""
    bits = _parse_float(text, number) if number.fraction_bits else _parse_integer(text, number)
    return [bits >> 32 * word & 0xFFFFFFFF for word in range(number.words)]


def format_number(words: Sequence[int], number: NumberType) -> str:
    if not number.fraction_bits:
        return str(integer_value(words, number.width, number.signed))
    return _format_float(integer_value(words, number.width, signed=False), number)


def _parse_integer(text: str, number: NumberType) -> int:
    match = _INTEGER.fullmatch(text)
    if not match:
        raise ValueError(f"expected an integer, but found '{text}'")
    sign, hexadecimal, octal, decimal = match.groups()
    value = int(sign + (hexadecimal or octal or decimal), 16 if hexadecimal else 8 if octal else 10)
    held = wrap(value, number.width, number.signed)
    if held != value and not (hexadecimal and 0 <= value < 1 << number.width):  # hexadecimal may spell the sign bit
        raise ValueError(f"{text} does not fit a {number.width}-bit {'' if number.signed else 'un'}signed integer")
    return held


def _parse_float(text: str, number: NumberType) -> int:
    width = number.width
    sign = text.startswith("-") << width - 1
    infinity = (1 << width - 1) - (1 << number.fraction_bits)
    if (match := _HEX_FLOAT.fullmatch(text)) and (match[1] or match[2]):
        # The exponent above the largest spells infinities and NaNs.
        value = int(match[1] + match[2], 16) * Fraction(2) ** (int(match[3]) - 4 * len(match[2]))
        bits = math.floor(_float_bits(value, number))
        if not bits >> width - 1:
            return sign | bits
        if number.has_infinity:
            return sign | infinity
        raise ValueError(f"{text} does not fit a {width}-bit float")
    if not _DECIMAL.fullmatch(text):
        raise ValueError(f"expected a floating-point number, but found '{text}'")
    value = abs(Fraction(text))
    if width <= 16:  # as spirv-as does it: round to 32 bits, then cut
        single = struct.unpack("<f", struct.pack("<I", _parse_float(text, WORD_TYPES["float"])))[0]
        bits = math.floor(_float_bits(abs(Fraction(single)), number))
    else:
        bits = round(_float_bits(value, number))
    if bits >= (infinity if number.has_infinity else (1 << width - 1) - 1):
        raise ValueError(f"{text} does not fit a {width}-bit float")
    return sign | bits


def _float_bits(value: Fraction, number: NumberType) -> Fraction:
    """The bit pattern of a magnitude, before rounding. Patterns count up evenly within each power of two."""
    if not value:
        return value
    width, fraction_bits = number.width, number.fraction_bits
    least = 2 - (1 << width - fraction_bits - 2)
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    exponent = max(least, exponent - (value < Fraction(2) ** exponent))
    return (exponent - least << fraction_bits) + value / Fraction(2) ** (exponent - fraction_bits)


def _format_float(bits: int, number: NumberType) -> str:
    width, fraction_bits = number.width, number.fraction_bits
    bias = (1 << width - fraction_bits - 2) - 1
    sign, magnitude = "-" * (bits >> width - 1), bits % (1 << width - 1)
    field, fraction = divmod(magnitude, 1 << fraction_bits)
    if width > 16 and (magnitude == 0 or 0 < field <= 2 * bias):
        value = struct.unpack("<f" if width == 32 else "<d", bits.to_bytes(width // 8, "little"))[0]
        return format(value, ".9g" if width == 32 else ".17g")
    if magnitude == 0:
        return f"{sign}0x0p+0"
    exponent = field - bias
    if field == 0:
        shift = fraction_bits + 1 - fraction.bit_length()
        fraction, exponent = (fraction << shift) % (1 << fraction_bits), exponent + 1 - shift
    digits = f"{fraction << -fraction_bits % 4:0{(fraction_bits + 3) // 4}x}".rstrip("0")
    return f"{sign}0x1{'.' if digits else ''}{digits}p{exponent:+}"
