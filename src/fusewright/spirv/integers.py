"""Integers of a fixed width."""

from __future__ import annotations

from collections.abc import Sequence


def integer_value(words: Sequence[int], width: int, signed: bool) -> int:
    return wrap(sum(word << 32 * position for position, word in enumerate(words)), width, signed)


def wrap(value: int, width: int, signed: bool = True) -> int:
    """The value that a register of this width would hold."""
    least = -(1 << width - 1) if signed else 0
    return (value - least) % (1 << width) + least
