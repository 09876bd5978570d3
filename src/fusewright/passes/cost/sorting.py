"""How a CPU sorts."""

from __future__ import annotations

import math
from typing import Literal

TOURNAMENT_BLOCK = 32  # a few vectors, whose least is found in about the time that combining their lanes takes


def sort_method(length: int, keep: int, key_bits: int) -> Literal["rank", "radix", "select"]:
    """The quickest way to find the first `keep` in order, by rough counts of cycles."""
    passes = math.ceil(key_bits / digit_bits(length, key_bits))
    levels = math.ceil(math.log(length, TOURNAMENT_BLOCK))
    cycles: dict[Literal["rank", "radix", "select"], float] = {
        "rank": length * length * max(key_bits, 32) / 160,
        "radix": passes * (6 * length + 600),
        "select": length / 2 + keep * levels * 30,
    }
    return min(cycles, key=cycles.__getitem__)


def digit_bits(length: int, key_bits: int) -> int:
    """Wide digits save a pass, once there are enough elements to make up for clearing and summing their counts."""
    return 11 if length >= 1 << 14 and key_bits >= 32 else 8


def sort_chunks(length: int, threads: int) -> int:
    """Among how many tasks to share a pass over one row. Each has counts of its own, which are summed in order."""
    return 1 if length < 1 << 16 else min(threads, length >> 10)
