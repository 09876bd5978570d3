"""Into which blocks a CPU cuts a long reduction, for tasks to share. That orders sums, so it leaves `threads` aside."""

from __future__ import annotations

from typing import Literal

from fusewright.ir.targets import CACHE_LINE
from fusewright.passes.cost.cpu import LARGE_WORK, LIGHT_CODE, ROW_STREAMS
from fusewright.passes.cost.fusion import MANY_CORES

FEW_RESULTS = 8  # too few to share
_BLOCK_ELEMENTS = 8192
_BLOCK_WORK = LARGE_WORK // 4
_WIDE_STRIP = 4096  # columns
_LEAST_BLOCK_ROWS = 16
_HUGE_MATRIX_BYTES = 1 << 24
_SMALL_MATRIX_BYTES = 1 << 15
_PANEL_DEPTH = 2048  # a panel of a contraction's packed operand this deep still stays in cache


def rows_in_a_sweep(row_bytes: int, matrices: int, code: int) -> int | None:
    """If a reduction does little but read down the columns of wide matrices: how many rows to read side by side."""
    is_light = code <= 2 * LIGHT_CODE * matrices
    return max(2, 2 * ROW_STREAMS // matrices) if is_light and row_bytes >= 1024 else None


def goes_down_columns(row_bytes: int, rows: int, matrices: int) -> bool:
    """Would lanes along the rows leave each row before its end, for longer than a cache keeps it, or make few tasks?"""
    is_small = matrices >= MANY_CORES and row_bytes * rows <= _SMALL_MATRIX_BYTES
    return (row_bytes > 4 * CACHE_LINE and not is_small) or matrices < FEW_RESULTS


def cuts_long_rows(rows: int, length: int) -> bool:
    """Are they too few for many cores, and so long that a vector which they share would leave the cache?"""
    return rows < MANY_CORES and length >= 8 * _BLOCK_ELEMENTS


def strips_of_one_block(rows: int, columns: int, matrix_bytes: int) -> int | None:
    """For a huge matrix with too many rows to read side by side, and too few to repay blocks' partial results."""
    is_wide = columns >= MANY_CORES * _WIDE_STRIP // 4 and matrix_bytes >= _HUGE_MATRIX_BYTES
    return (
        max(MANY_CORES, columns // _WIDE_STRIP) if is_wide and 4 * ROW_STREAMS < rows < 3 * _LEAST_BLOCK_ROWS else None
    )


Reduced = Literal["products", "loops", "elements", "rows", "swept rows"]


def block_steps(terms: Reduced, length: int, steps: int, results: int, work: int) -> int | None:
    """How many of the `steps` of its outermost axis make a block, for a reduction of `length` terms in all.

    A block takes long beside storing its partial results, and those stay small.
    """
    blocks = {
        "products": length // (_PANEL_DEPTH // 4 if results <= _BLOCK_ELEMENTS else _PANEL_DEPTH),
        "loops": length,
        "elements": length // _BLOCK_ELEMENTS,
        "rows": min(length // _LEAST_BLOCK_ROWS, work // _BLOCK_WORK),
        "swept rows": min(length // _LEAST_BLOCK_ROWS, max(16, length // 128), work // _BLOCK_WORK),
    }[terms]
    blocks = min(blocks, MANY_CORES, (1 << 22) // results, steps)
    if blocks < 2:
        return None
    size = steps // blocks  # what is left over goes the slow way, so the least of it wins
    near = (*range(size, min(2 * size, steps)), *range(size - 1, size // 3, -1))
    return next((even for even in near if steps % even == 0), size)
