"""When attention is worth a loop over blocks of its scores, and how large those are. None of it reads `threads`."""

from __future__ import annotations

from typing import NamedTuple

from fusewright.ir.graph.shapes import Shape
from fusewright.ir.targets import GpuTarget, Target
from fusewright.passes.cost import fusion

MASK_OPS = 24  # a mask that takes more is stored

_BLOW_UP = 4  # scores that are fewer times the queries save less than cutting those costs
# Sizes count elements.
_FOR_A_GPU_THREAD = 16  # a block's kernels then outlast their launch, and it may stay in the device's cache
_SMALL_MATRIX = 1 << 18  # a CPU's thread can hold it whole, so fusion gives it to one
_MATRICES_IN_A_BLOCK = 16  # of that size, and more if they are smaller
_LARGE_BLOCK = 1 << 20  # enough for many cores
_KEPT_SCORES = 1 << 24  # to make them again costs a gradient a fifth of its time, which only much memory is worth
_SMALL_BLOCK = 1 << 17  # however few the queries
_BYTES_FOR_AN_ELEMENT = 4  # of the queries, so that a block's arrays take two or three times as much as those
# Each block reads all the keys and values, and adds to their gradients.
_STREAMED_HEIGHT, _GOOD_HEIGHT, _LEAST_HEIGHT = 512, 128, 32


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
    return size > (_gpu_block(target) if isinstance(target, GpuTarget) else _SMALL_MATRIX)


def budget(target: Target, attention: Attention) -> Budget | None:
    size, rows, length, depth, queries, is_grouped, is_backward = attention
    blows_up, is_small = length >= _BLOW_UP * depth, rows * length <= _SMALL_MATRIX
    if isinstance(target, GpuTarget):
        return Budget(_gpu_block(target), _GOOD_HEIGHT) if blows_up else None
    if is_backward:
        elements = _MATRICES_IN_A_BLOCK * _SMALL_MATRIX if is_small else _LARGE_BLOCK
        is_worth_it = length >= (2 * _BLOW_UP if is_small else _BLOW_UP) * depth and size > _KEPT_SCORES
        return Budget(elements, _GOOD_HEIGHT) if is_worth_it else None
    # Fusion's tiles hold shallow products' short rows, and long rows of a wide type are rescaled as they stream.
    is_tiled = not fusion.overflows_tile(rows, length, 4) or queries.dtype.bits >= 32
    is_fused = is_small or (is_tiled and fusion.recomputes_product(depth))
    allowed = max(_SMALL_BLOCK, queries.byte_size // _BYTES_FOR_AN_ELEMENT)
    if size <= allowed or (is_fused and not (is_grouped and blows_up and size > 2 * _LARGE_BLOCK)):
        return None
    elements = min(allowed, max(_LARGE_BLOCK, depth * length // 2))
    return Budget(elements, _LEAST_HEIGHT if _LEAST_HEIGHT * length <= elements else _STREAMED_HEIGHT)


def height(budget: Budget, each: int, extent: int, is_rows: bool) -> int:
    """How much of an axis a block takes, if one index of it has so many elements."""
    most = max(budget.elements // each, budget.rows if is_rows else 1)
    return extent if most >= extent else fusion.without_remainder(extent, most)


def _gpu_block(target: GpuTarget) -> int:
    return _FOR_A_GPU_THREAD * target.resident_threads
