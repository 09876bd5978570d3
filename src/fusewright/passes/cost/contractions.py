"""Which contractions a CPU tiles, and which of their factors are first packed, transposed or widened."""

from __future__ import annotations

import math
from typing import NamedTuple

from fusewright.ir.graph.dtypes import BF16, F16, F32, S32, DType
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.queries import depth_of
from fusewright.ir.kernel.analysis import extent
from fusewright.ir.kernel.contraction import Contraction
from fusewright.ir.targets import CACHE_LINE, CpuTarget, Target
from fusewright.passes.cost import fusion

_LEAST_PRODUCTS = 2048  # fewer are not worth the code of a tile, outside a loop
_LEAST_ROW_BYTES = 16  # of a tile, unless its rows can take the place of its columns
SHORT_EPILOGUE = 6  # instructions, which are written out for each row of a tile
LEAST_TRANSPOSED = 1 << 12  # elements; fewer are not worth the code

# The cycles of one vector's multiply-add in a tile of one, two, or more registers a row. A narrow one waits for loads.
PRODUCT_CYCLES = (0.75, 0.6, 0.5)
TRANSPOSED_CYCLES = 0.6  # for each element
STRIDED_CYCLES = 0.6  # for each element of the other factor, if the terms of a row lie apart
SCALAR_CYCLES = 1.5

_FEW_COLUMNS = 4
_THIN_DEPTH = 128  # terms, which repay the sums across lanes
_LEAST_THIN = 1 << 16  # elements of the rows
THIN_EPILOGUE = 12  # instructions, which are written out for each of those
_FEWEST_PAIRED, _LEAST_PAIRED = 16, 1 << 20  # of each extent, and products in all
MOST_ROWS = 8  # each takes a register for its address
CHAINS = 8  # sums in flight that keep two multiply-add units busy
_FEW_ROWS = 48  # a product with no more spends its time fetching the other factor
SHORTEST_RUN = 1024  # bytes of a row that are worth streaming
PACKING_ROWS = 16  # whose arithmetic takes as long as fetching and packing their panel
_SMALL_WEIGHTS = 1 << 18  # elements, of which another copy is no burden
_LARGEST_COPY = 1 << 24


def is_tall(found: Contraction) -> bool:
    """Is it worth tiling however few its columns are, with the rows taking their place?"""
    rows, columns = extent(found.rows), extent(found.columns)
    is_large = min(rows, found.depth) >= 16 and rows * found.depth * columns >= 1 << 16
    # A few sums whose terms all lie side by side are quicker with the terms in lanes.
    return is_large and found.is_plain and not (columns <= _FEW_COLUMNS and found.terms_are_near)


def pays_to_tile(found: Contraction, is_hot: bool) -> bool:
    is_wide = found.axes[-1].extent * found.total.dtype.itemsize >= _LEAST_ROW_BYTES or len(found.columns) > 1
    return (is_wide or is_tall(found)) and (is_hot or extent(found.axes) * found.depth >= _LEAST_PRODUCTS)


def is_slight(found: Contraction) -> bool:
    """Is each row so little work that lanes across the rows, if they need no shuffles, do better than tiles?"""
    columns = extent(found.columns)
    return columns * found.depth <= 64 and min(columns, extent(found.rows)) < 8


def sums_along_lanes(target: Target, itemsize: int, rows: int, depth: int, columns: int) -> bool:
    """Is it worth copying a factor of so few columns, so that the terms of each lie side by side?"""
    is_large = min(rows, depth) >= 16 and rows * depth * columns >= 1 << 16
    return is_large and (1 < columns <= _FEW_COLUMNS or thin_tile_height(target, itemsize, rows, depth, columns) > 0)


def thin_tile_height(target: Target, itemsize: int, rows: int, depth: int, columns: int) -> int:
    """For columns that would leave a register part empty: the rows to sum at once, with their terms in lanes, or 0."""
    if not isinstance(target, CpuTarget) or rows < 16 or depth < _THIN_DEPTH or rows * depth < _LEAST_THIN:
        return 0
    is_thin = _FEW_COLUMNS < columns <= target.vector_bytes // itemsize * 3 // 4 and itemsize == 4
    height = min(4, (target.vector_registers - 2) // (columns + 1))
    least = 2 if depth * columns * itemsize <= target.level1_bytes else 3  # to share each load of the columns
    return height if is_thin and target.vector_registers >= 32 and height >= least else 0


def transposes_first(dot: Instruction) -> bool:
    """If the left factor's terms lie apart: is one copy quicker than packing its rows for each block of columns?

    A product that may be symmetric has to be seen as that.
    """
    (x, y), depth = dot.operands, depth_of(dot)
    is_large = depth >= 384 and y.shape.size >= 384 * depth and 192 * depth <= x.shape.size <= _LARGEST_COPY
    is_plain = not dot.attrs["lhs_batch_dims"] and y.shape.dtype is dot.shape.dtype
    return is_large and is_plain and y not in (x, *x.operands) and x not in y.operands


def ragged_piece(target: Target, rows: int, groups: int) -> int:
    """The rows of each product. A group wastes half of one, and each packs its weights, or on a GPU is launched."""
    if not isinstance(target, CpuTarget):
        return min(rows, max(1024, rows // groups))
    height = math.sqrt(2 * PACKING_ROWS * rows / groups)
    return rows if groups == 1 else min(rows, 6 * round(height / 6) or 2)


def sums_row_by_row(depth: int, last_columns: int) -> bool:
    """For one vector. Whatever goes on to reduce a short last axis would read packed columns at a stride."""
    return depth >= 32 and last_columns < 16


def takes_words(total: DType, rows: int, columns: int, depth: int, products: int) -> bool:
    """Are narrow factors used often enough to be worth gathering into words? Floats need two versions of a tile."""
    if total is F32:
        return min(rows, columns, depth) >= _FEWEST_PAIRED and products >= _LEAST_PAIRED
    return total is S32 and min(rows, columns) >= 4 and depth >= 16


def windows_take_pairs(convolution: Instruction) -> bool:
    """Each window is then copied, which pays if many outputs share it and the terms of each pair lie side by side."""
    labels, x = convolution.attrs["dim_labels"], convolution.operands[0].shape
    are_terms_apart = labels.input_feature != x.rank - 1 and labels.input_batch != x.rank - 1
    outputs = math.prod(convolution.operands[1].shape.dims) // depth_of(convolution)
    return outputs >= _FEW_ROWS and not are_terms_apart and not x.dims[-1] % 2


def tile_width(target: CpuTarget, itemsize: int, rows: int) -> int:
    return target.vector_bytes // itemsize * (4 if target.vector_registers >= 32 or rows <= 2 else 2)


def panel_width(
    target: Target, itemsize: int, rows: int, depth: int, columns: int, is_near: bool, is_free: bool
) -> int | None:
    """For a factor that is known beforehand: the columns in each panel, if it is worth packing once.

    That `is_free` if no call pays for it. With all the columns in one panel, it only puts them side by side.
    """
    size = depth * columns
    if isinstance(target, CpuTarget) and rows > 2 and size <= _LARGEST_COPY:
        width = tile_width(target, itemsize, rows)
        is_whole = not columns % width or (depth >= 128 and columns >= 16 * width)  # padding costs a pass of its own
        is_streamed = fusion.recomputes_product(depth) and fusion.overflows_tile(rows, columns, itemsize)
        is_soon_repaid = rows > _FEW_ROWS or (rows >= MOST_ROWS and size <= 4 * _SMALL_WEIGHTS)
        is_large = size * itemsize > target.level1_bytes and columns > width >= 8
        if is_large and is_whole and not is_streamed and (is_free or is_soon_repaid or not is_near):
            return width
    if isinstance(target, CpuTarget) and rows == 1 and size <= _SMALL_WEIGHTS:
        lanes, is_far = target.vector_bytes // itemsize, size * itemsize > target.level2_bytes
        if is_near and not is_free and (is_far or not columns * itemsize % CACHE_LINE):  # strips share no lines
            return None
        if is_far and not is_free and depth * itemsize >= SHORTEST_RUN:  # a few rows at once come as quickly
            return None
        if size * itemsize > 2 * target.level1_bytes and columns > CHAINS * lanes:  # read in order, it comes quickest
            return min((n * lanes for n in range(CHAINS, CHAINS // 2, -1)), key=lambda width: -columns % width)
    is_wide = columns >= _FEW_COLUMNS and not sums_along_lanes(target, itemsize, rows, depth, columns)
    return columns if not is_near and is_wide and size <= _SMALL_WEIGHTS else None


class NarrowFactor(NamedTuple):
    size: int
    depth: int
    uses: int  # of each element
    other_uses: int  # of each element of the other factor
    is_invariant: bool  # in the loop around it
    is_windowed: bool  # as the input of a convolution is
    is_across: bool
    is_in_words: bool
    dtype: DType


def widens_first(target: Target, factor: NarrowFactor) -> bool:
    """Is it better widened by a step of its own than each time that it is read or packed?"""
    if not isinstance(target, CpuTarget):
        return False
    is_seldom_paired = factor.dtype is BF16 and factor.uses <= _FEW_ROWS  # too seldom to pair it again each time
    if factor.is_in_words:
        return is_seldom_paired and factor.is_invariant and factor.size <= _SMALL_WEIGHTS
    if factor.is_invariant and (factor.size <= _SMALL_WEIGHTS or factor.uses > _FEW_ROWS):
        return True
    if factor.uses == 1:
        return False
    dtype = factor.dtype
    is_quick = dtype is BF16 or (dtype is F16 and target.converts_f16) or (dtype.is_integer and dtype.bits >= 8)
    is_repaid = min(factor.uses, factor.depth) > 512 and factor.other_uses > 128 and factor.size <= 4 * _SMALL_WEIGHTS
    is_packed_often = factor.is_across and (is_repaid if is_quick else factor.uses > 128)
    return factor.other_uses == 1 or factor.is_windowed or is_packed_often
