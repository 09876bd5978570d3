"""The sizes in which pools hand out memory. They are few, so what one program frees serves others."""

from __future__ import annotations

import functools

ALIGNMENT = 256

_SIZES_PER_DOUBLING = 8


@functools.lru_cache(maxsize=4096)
def size_class(size: int) -> int:
    step = max(ALIGNMENT, (1 << (size - 1).bit_length()) // (2 * _SIZES_PER_DOUBLING))
    return size + -size % step
