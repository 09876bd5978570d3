"""When attention is worth a loop over blocks of its scores, and how large those are. None of it reads `threads`."""

from __future__ import annotations

from typing import NamedTuple

from fusewright.ir.graph.shapes import Shape
from fusewright.ir.targets import GpuTarget, Target
from fusewright.passes.cost import fusion

MASK_OPS = 24  # a mask that takes more is stored

_BLOW_UP = 4  # scores that are fewer times the queries save less than cutting those costs
_ELEMENTS_FOR_A_THREAD = 16  # of a GPU: its kernels then outlast their launch, and a block stays in its cache
_LARGE_BLOCK = 1 << 20  # enough for many cores
_SMALL_BLOCK = 1 << 17  # a thread may hold this much whatever the queries' size
_BYTES_FOR_AN_ELEMENT = 4  # of the queries, for each in a block, whose arrays then take two or three times as much
# Each block reads all the keys and values, and adds to their gradients.
_GOOD_HEIGHT, _LEAST_HEIGHT = 128, 32


class Attention(NamedTuple):
    size: int  # of all the scores
    rows: int  # of one matrix
    length: int
    depth: int
    queries: Shape
    is_grouped: bool  # several heads share their keys
    is_backward: bool


class Budget(NamedTuple):
    elements: int  # in a block
    rows: int  # at least, even if they are more elements than that


def is_large(target: Target, size: int) -> bool:
    return size > (
        _ELEMENTS_FOR_A_THREAD * target.resident_threads if isinstance(target, GpuTarget) else 2 * _SMALL_BLOCK
    )


def budget(target: Target, attention: Attention) -> Budget | None:
    size, rows, length, depth, queries, is_grouped, is_backward = attention
    blows_up = length >= _BLOW_UP * depth
    if isinstance(target, GpuTarget):
        return Budget(_ELEMENTS_FOR_A_THREAD * target.resident_threads, _GOOD_HEIGHT) if blows_up else None
    if is_backward:
        return Budget(_LARGE_BLOCK, _GOOD_HEIGHT) if blows_up and size > 2 * _LARGE_BLOCK else None
    # Fusion's tiles hold small matrices and short rows, and long rows of a wide type are rescaled as they stream.
    is_tiled = not fusion.overflows_tile(rows, length, 4) or queries.dtype.bits >= 32
    allowed = max(_SMALL_BLOCK, queries.byte_size // _BYTES_FOR_AN_ELEMENT)
    is_fused = rows * length <= 2 * _SMALL_BLOCK or (is_tiled and fusion.recomputes_product(depth))
    if size <= allowed or (is_fused and not (is_grouped and size > 2 * _LARGE_BLOCK and blows_up)):
        return None
    elements = min(allowed, max(_LARGE_BLOCK, depth * length))
    return Budget(elements, _LEAST_HEIGHT if _LEAST_HEIGHT * length <= elements else 4 * _GOOD_HEIGHT)


def height(budget: Budget, each: int, extent: int, is_rows: bool) -> int:
    """How much of an axis a block takes, if one index of it has so many elements."""
    most = max(budget.elements // each, budget.rows if is_rows else 1)
    return extent if most >= extent else fusion.without_remainder(extent, most)
