"""What is worth storing, what is worth one kernel, and the size of that kernel's tiles.

None of it reads `threads`. A tile's shape can decide the order of a sum, so tiles are cut for a machine of many cores
whatever this one has, and a schedule then gives each task as many of them as suits the threads.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from fusewright.ir.graph.dtypes import PRED
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.targets import CpuTarget, Target

# Limits that keep compiling quick, since code generators take more than linear time.
STAGE_INSTRUCTIONS = 200
KERNEL_CODE = 1200
KERNEL_BUFFERS = 64
INLINE_CONCATENATE = 4  # operands, each of which is a select where the value is read
VIEWED_TIMES = 16
TANGLING_RESHAPES = 3  # each can double the size of an index expression

MANY_CORES = 64
FEWEST_RUNS = 8  # with fewer, one kernel leaves more cores idle than it saves traffic
_ENOUGH_RUNS = 16  # from here it pays even if a run's values spill from the cache

# Too little to share among threads, so such stages may simply follow one another, up to twice this in a kernel.
SMALL_WORK = 1 << 17
# A reduction of this many elements is worth cutting so that it can share the kernel that makes them.
CUT_ELEMENTS = 1 << 18
FEW_RESULTS = 16  # too few to fill a vector
# A loop's state is worth ordering the body for, so that it is replaced in place, from this many bytes.
REPLACED_BYTES = 1024


class Recipe(NamedTuple):
    """A value is computed again if that takes so many ops, on sources of at most that share of its own bytes."""

    ops: int
    share: float


CHEAP = Recipe(6, 1.25)
PAIRWISE = Recipe(100, 1 / 16)  # for a huge array of pairs, which comes from small ones
LARGE_FIELD = 4096  # elements
HUGE_ELEMENTS = 1 << 22

_TILE_BYTES = 1 << 20  # the most that a thread should hold of values that are never stored
# Each tile packs a product's other factor afresh, which takes about as long as four rows do. That costs more than
# a tile that spills from the cache, and less than cores that stand idle.
_GOOD_HEIGHT, _FAIR_HEIGHT, _LEAST_HEIGHT = 128, 48, 32
_REREAD = 4  # a factor that tiles reread stays in cache, and comes so many times faster than a stored value
_BLOW_UP = 4  # even a deep product is worth tiling for the memory alone, if it is so many times its factors
_WORTH_REPACKING = 8 << 20  # bytes saved, for which low tiles may take a third longer
_LIVE_ROWS = 3  # as scores, their exponentials and their quotients are
_SHORTEST_BLOCK = 256
_RECOMPUTED_DEPTH = 256


def repeats_cheaply(size: int, reads: list[float]) -> bool:
    """May each reader compute a cheap value for itself? For a small one, more code costs more than a store does."""
    return len(reads) <= 4 and (size >= LARGE_FIELD or len(reads) == 1 or sum(reads) <= size)


def is_long_row(row_bytes: int) -> bool:
    return row_bytes >= 256


def reads_part_in_place(size: int, reads: list[float]) -> bool:
    """Of a large complex array. Sorting its parts out as they are loaded takes less than storing them apart once."""
    return size >= LARGE_FIELD and sum(reads) <= 2 * size


def repeats_stencil(readers: int, instructions: int) -> bool:
    """Is computing it for each reader quicker than a pass that stores it, and the loads that fetch it again?"""
    return (readers - 1) * instructions <= 12


def reads_through_border(readers: int, stage_instructions: int, row_length: int) -> bool:
    """Rather than from a padded copy. The loop is then cut at each edge, and every piece has the stage's code."""
    return readers <= 9 and stage_instructions <= 48 and row_length >= 16


def joins_before_slicing(width: int, read: int, joined: Shape) -> bool:
    """Is a copy quicker than masks? It is if much of it is read, and it stays in cache."""
    return 64 <= width < joined.dims[-1] and 2 * read >= joined.size and joined.byte_size <= 1 << 18


def picks_from_parts(parts: int, row: int, read: int, joined: Shape) -> bool:
    """Are rows of so many elements better read from the parts of a concatenation than from a copy of them all?

    Finding a row takes as long as copying 12 bytes for each part, and more for its branches. Truth values get none.
    """
    is_large = INLINE_CONCATENATE < parts < KERNEL_BUFFERS and joined.size >= 1 << 15 and joined.dtype is not PRED
    return is_large and row >= 16 and read <= joined.size and read // row * 12 * (parts + 16) <= joined.byte_size


def keeps_indices(index_bytes: int, passes: int) -> bool:
    """Are they better stored than worked out in each pass? A large grid of them is often made of two short vectors."""
    return passes >= 8 and index_bytes <= _TILE_BYTES


def gathers_column(size: int, reads: float) -> bool:
    """Stored, its elements can be loaded as vectors."""
    return size >= 16 and reads >= 16 * size


def streams_past(size: int, reads: list[float]) -> bool:
    """Is it a large factor of a product with few rows, such as scaled weights? Storing it would take the longest."""
    return size >= 1 << 18 and sum(reads) <= 64 * size


def pads_by_address(features: int, outputs: int | None, is_given: bool) -> bool:
    """Is it quicker to choose at each tap between a pixel and one of padding, than to copy the input?

    The copy is a larger share if the input has to be computed and stored anyway, or no sum goes across its features.
    A sum for few `outputs` has the features in its lanes, so that a tap is soon over.
    """
    if outputs is not None and outputs <= 4:
        return outputs > 1 and features >= 24
    return features >= (16 if is_given and outputs else 8)


def runs_pay(target: Target, runs: int, run_bytes: int) -> bool:
    """Is a kernel worth having whose loop has so many runs, each of which keeps these bytes between its stages?"""
    return runs >= _ENOUGH_RUNS or (runs >= FEWEST_RUNS and run_bytes <= _cache_bytes(target))


class Products(NamedTuple):
    """Stages with contractions among them, which can be cut into `matrices`, and each of those into `runs`."""

    matrices: int
    runs: int
    rows: int  # of a contraction, in each run
    run_bytes: int  # that pass between the stages
    factor_bytes: int  # that every row of a matrix reads
    depth: int  # these two are of the first contraction
    source_bytes: int


def tile_height(target: Target, products: Products) -> int | None:
    """How many runs make a tile, if it pays to cut through the matrices. A GPU's schedule tiles each on its own."""
    matrices, runs, rows, run_bytes, factor_bytes, depth, source_bytes = products
    cache, passing = _cache_bytes(target), matrices * runs * run_bytes
    if not isinstance(target, CpuTarget) or passing <= cache:
        return None
    roomy = max(cache // run_bytes, min(_GOOD_HEIGHT // rows, _TILE_BYTES // run_bytes))
    height = max(math.ceil(_LEAST_HEIGHT / rows), min(roomy, matrices * runs // MANY_CORES))
    tiles = matrices * math.ceil(runs / height)
    blow_up = 1 if recomputes_product(depth) else _BLOW_UP
    has_light_factors = factor_bytes <= _REREAD * height * run_bytes
    saves_memory = passing > max(_TILE_BYTES if has_light_factors else _WORTH_REPACKING, blow_up * source_bytes)
    saves_time = tiles >= MANY_CORES and has_light_factors
    if height >= runs or tiles < FEWEST_RUNS or not (saves_memory or saves_time):
        return None
    return without_remainder(runs, height)


def rows_in_a_block(rows: int) -> int | None:
    """Of a sum down columns, which then runs tile by tile beside the work on those rows."""
    if rows < 8 * MANY_CORES:  # the sums of the blocks would be nearly as large as the rows
        return None
    return without_remainder(rows, rows // MANY_CORES)


def reduces_by_rows(rows: int, row_length: int) -> bool:
    """Should a total of few results be made of each row's own?"""
    return rows >= 32 and row_length >= 256


def overflows_tile(rows: int, length: int, itemsize: int) -> bool:
    return min(rows, _FAIR_HEIGHT) * length * _LIVE_ROWS * itemsize > _TILE_BYTES


def block_length(target: Target, matrices: int, rows: int, length: int, itemsize: int) -> int | None:
    """If the rows of a product are too long for a tile to hold whole: how much of them to take at a time."""
    is_tiled = matrices * math.ceil(rows / _LEAST_HEIGHT) >= _ENOUGH_RUNS
    held = min(rows, _FAIR_HEIGHT) if is_tiled else matrices * rows
    column_bytes = held * _LIVE_ROWS * itemsize
    if column_bytes * length <= _TILE_BYTES or length <= _SHORTEST_BLOCK:
        return None
    fitting = max(_SHORTEST_BLOCK, _cache_bytes(target) // column_bytes)
    return without_remainder(length, 1 << fitting.bit_length() - 1)


def recomputes_product(depth: int) -> bool:
    """Is computing a product's element again about as quick as storing it in memory and reading it back?"""
    return depth <= _RECOMPUTED_DEPTH


def is_better_kept(product: Shape, depth: int) -> bool:
    """Than computed twice? The last cache gives back an element in the time of a few of its terms."""
    return depth > 16 and product.byte_size <= 16 * _TILE_BYTES


def _cache_bytes(target: Target) -> int:
    """The room for a tile's values. As much again is left to the factors that stream past them."""
    return min(target.level2_bytes, _TILE_BYTES // 2) if isinstance(target, CpuTarget) else _TILE_BYTES // 4


def without_remainder(count: int, most: int) -> int:
    """A remainder takes code of its own, which a slightly smaller size may save."""
    return next((size for size in range(most, (2 * most - 1) // 3, -1) if not count % size), most)
