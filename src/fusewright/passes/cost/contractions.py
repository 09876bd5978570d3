"""The sizes of a contraction's register tiles and tasks on a CPU, and which factors are packed or widened, and when."""

from __future__ import annotations

import enum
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
_COLUMNS_PER_WASTED = 32  # with fewer, a narrower last panel is worth a second copy of the code
_LIGHT_FACTOR = 24  # instructions, which hide behind the wait for memory
_CONVERTED_LOAD = 3
_FEWEST_PAIRED, _LEAST_PAIRED = 16, 1 << 20  # of each extent, and products in all
_CODE_PER_ACCESS = 16  # of an epilogue, which loses less to its few lanes than to accesses lane by lane
_MOST_ROWS = 8  # each takes a register for its address
_CHAINS = 8  # sums in flight that keep two multiply-add units busy
_FEW_ROWS = 48  # a product with no more spends its time fetching the other factor
_STREAMED_ROWS, _UNPACKED_ROWS = 96, 24  # that factor is read from end to end, and for still fewer where it lies
_STREAMS = 16  # that a prefetcher can follow
_STREAMED_SLAB = 64  # terms, where that prefetcher is not relied on
_WIDE_TILE = 4 * CACHE_LINE  # its rows come from the second cache as quickly where they lie as from a copy
PANELS_AHEAD = 2  # in such a stream
_PAGE = 4096
_SHORTEST_RUN, _LONGEST_RUN = 1024, 8192  # bytes of a row that a task streams
_TILES_PER_PACKING = 12  # a task that packs for itself should use its panels at least this often
_PANELS_PER_PACKING = 4  # and its rows so often
_PACKING_ROWS = 16  # whose arithmetic takes as long as fetching and packing their panel
_TILES_PER_FETCH = 40  # with more, the wait for a panel from memory is too small a share to hide
_HUGE_ARRAY = 16  # times the second cache; a larger one comes from memory each time that it is read
_LEAST_BLOCK_BYTES = 256  # across a block of panels, for its arithmetic to hide the reading of such rows
_PANELS_IN_SLAB = 8  # enough to take turns at fetching the rows of the next tile
_LONGEST_SLAB = 256  # terms, if the rows are packed too
_TALL_BAND = 64 * _PACKING_ROWS  # beside whose arithmetic the packing of their panels is nothing
_SMALL_WEIGHTS = 1 << 18  # elements, of which another copy is no burden
_LARGEST_COPY = 1 << 24


class Stretch(enum.Enum):
    """The part of a factor that lies in one stretch of memory, so that the next can be fetched while it is in use."""

    POINTS = enum.auto()  # a tile's rows, or a block of panels
    TERMS = enum.auto()  # a slab, or one matrix of a batch


class Factor(NamedTuple):
    is_load: bool
    is_near: bool  # the next term of a row, or the next column, lies beside this one
    code_size: int
    source_bytes: int
    stretch: Stretch | None = None
    is_packed: bool = False  # in panels, already
    is_paired: bool = False  # two bf16 to a term, which are checked once they are packed


class Sizes:
    """A tile is `height` by `width`. The columns make `panels` of that width and a `rest`, and the rows make `tiles`.

    If the last panel `may_overlap` the one before, it is as wide as the others unless that wastes much, and then
    it fills whole registers.
    With a `slab`, all of a task's tiles advance together, by so many steps of the outermost depth at a time.
    """

    def __init__(
        self,
        target: CpuTarget,
        itemsize: int,
        extents: tuple[int, int, int],
        depth: list[int],
        across: Factor,
        along: Factor,
        may_overlap: bool = False,
    ) -> None:
        self._batch, rows, columns = extents
        self._itemsize, self._target = itemsize, target
        self.lanes = target.vector_bytes // itemsize
        self.width = min(columns, tile_width(target, itemsize, rows))
        registers = math.ceil(self.width / self.lanes)
        wasted = -columns % self.width // self.lanes * self.lanes
        self._overlaps = may_overlap and columns % self.width > 0 and wasted * _COLUMNS_PER_WASTED <= columns
        columns += -columns % self.width * self._overlaps
        self.height = _tile_height(rows, registers, target.vector_registers, columns / self.width)
        self.tiles = math.ceil(rows / self.height)
        self.panels, self.rest = divmod(columns, self.width)
        if may_overlap and self.rest.bit_count() > 1:
            self.rest += -self.rest % self.lanes

        depth_bytes = math.prod(depth) * itemsize
        is_far = along.source_bytes > target.level2_bytes and along.code_size <= _LIGHT_FACTOR
        is_long = len(depth) == 1 and depth[0] >= _STREAMED_SLAB and columns * itemsize >= 2 * _SHORTEST_RUN
        is_huge = depth[0] >= 4 * _STREAMED_SLAB and along.source_bytes > 4 * target.level2_bytes
        is_wide = self.width * itemsize >= _WIDE_TILE and rows > 2
        unpacked_rows = _STREAMED_ROWS if is_wide and along.code_size <= _CONVERTED_LOAD else _UNPACKED_ROWS
        is_short = rows <= (_STREAMED_ROWS if is_huge else unpacked_rows)
        self.streams = along.is_near and not along.is_packed and is_far and is_long and is_short
        is_reused = self.tiles > 2 and (depth_bytes * columns > target.level1_bytes or not along.is_load)
        is_direct = along.is_packed or (self.streams and rows <= unpacked_rows and not along.is_paired)
        self.packs_columns = not is_direct and (is_reused or not along.is_near or along.is_paired)
        are_rows_cached = depth_bytes * rows <= target.level1_bytes
        if across.is_near or across.is_paired:  # what is computed for one element takes as long as for a vector of them
            self.packs_rows = not across.is_load
        else:
            are_terms_close = rows * itemsize <= 4 * CACHE_LINE
            is_repaid = self.panels > (_PANELS_PER_PACKING if are_terms_close else 1)
            self.packs_rows = is_repaid and not (self.streams or are_rows_cached)

        self._fetches_weights = along.is_packed and is_far and self.tiles <= _TILES_PER_FETCH
        self.fetches_stream = self.streams and is_wide and is_direct
        self.slab = 0
        fitting = target.level2_bytes // 2 // (depth_bytes * self.width)
        self._are_rows_huge = len(depth) == 1 and self._is_huge(across.source_bytes) and not self._fetches_weights
        self._sharing = _PANELS_PER_PACKING * (1 if across.is_near and not across.is_paired else 3)  # these pack slowly
        if self.streams and (self.packs_columns or self.fetches_stream):
            self.slab = _STREAMED_SLAB
        elif self.streams:  # rows whole pages apart meet in the first cache, which has a way for each page of its size
            self.slab = min(_STREAMS, target.level1_bytes // _PAGE)
        elif fitting < min(self.panels, self._fewest_panels()):
            in_cache = target.level2_bytes // 2 // (_PANELS_IN_SLAB * self.width * itemsize)
            terms = _LONGEST_SLAB if self.packs_rows else in_cache
            self.slab = _even(depth[0], min(depth[0] // 2, terms // math.prod(depth[1:])))
        self._terms = math.prod(depth[1:]) * (self.slab or depth[0])

        is_whole = self.panels * self._terms * self.width * itemsize <= target.level2_bytes // 2  # it is one block
        has_next_terms = is_whole and (self.slab > 0 or self._batch > 1)
        self.next_rows = self._to_fetch(across, has_next_terms) if not self._fetches_weights else None
        self.next_columns = self._to_fetch(along, has_next_terms) if self.tiles <= _TILES_PER_FETCH else None

    def _to_fetch(self, factor: Factor, has_next_terms: bool) -> Stretch | None:
        is_far = factor.source_bytes > self._target.level2_bytes and not self.streams
        return factor.stretch if is_far and (has_next_terms or factor.stretch is Stretch.POINTS) else None

    def fetches_beside(self, array_bytes: int) -> bool:
        """Should an array of the epilogue's be fetched a tile ahead?"""
        return self._is_huge(array_bytes) and not self.streams

    def _is_huge(self, array_bytes: int) -> bool:
        return array_bytes > _HUGE_ARRAY * self._target.level2_bytes

    def _fewest_panels(self) -> int:
        """That a block should have. If so many do not fit the cache, it is better to go in slabs."""
        for_packing = (self._sharing if self.packs_rows else 1) if self.packs_columns else 0
        return max(for_packing, _LEAST_BLOCK_BYTES // (self.width * self._itemsize) if self._are_rows_huge else 0)

    def mirrors(self, depth: int, accesses_after: int) -> bool:
        """Is it quicker to store each element of a symmetric product twice, once lane by lane, than to compute both?"""
        return self.panels >= 2 and depth * PRODUCT_CYCLES[-1] / self.lanes >= 2 * SCALAR_CYCLES * accesses_after

    def square(self, accesses_after: int, code_after: int) -> int:
        """If the tiles lie across the result: the side of the squares in which to turn them back, or 0 not to."""
        side = 1 << (self.height - 1).bit_length()
        is_large = self._batch * self.tiles * self.height * self.panels * self.width >= LEAST_TRANSPOSED
        is_light = code_after <= _CODE_PER_ACCESS * accesses_after
        return side if is_large and is_light and 4 <= self.height <= self.lanes else 0

    def task(self, tasks: int) -> tuple[int, int]:
        """Into how many blocks to cut the panels, and how many tiles make a band. No sum depends on it."""
        wanted = math.ceil(tasks / (4 if self.streams else 2) / self._batch)
        panel_bytes = self.width * self._itemsize
        if self.streams:
            narrowest, widest = _SHORTEST_RUN // panel_bytes, _LONGEST_RUN // panel_bytes
            block = _even(self.panels, max(narrowest, min(widest, math.ceil(self.panels / wanted))))
            return self._balanced(tasks, block, self.tiles)
        room = self._target.level2_bytes // 2  # for each of the panels, the rows and the sums
        blocks = 4 if self._fetches_weights else 1  # small ones, since a task's first is not fetched ahead
        fitting = room // (blocks * self._terms * panel_bytes)
        widest = self.panels if self.panels - self._overlaps <= fitting else _even(self.panels, fitting)
        is_tall = self.tiles * self.height >= 2 * self.panels * self.width  # so each block's copy of rows costs most
        for_packing = (widest if is_tall else self._sharing) if self.packs_rows else 2
        has_rows_for_all = self._are_rows_huge or (is_tall and self.tiles * self.height >= wanted * _TALL_BAND)
        narrowest = widest if has_rows_for_all else min(widest, for_packing)
        block = _even(self.panels, max(narrowest, min(widest, self.panels // wanted)))
        band = math.ceil(self.tiles / math.ceil(wanted / math.ceil(self.panels / block)))
        if self.slab:
            packed_rows = room // max(block * panel_bytes, self._terms * self._itemsize)
            band = min(band, (packed_rows if self.packs_rows else _TALL_BAND) // self.height)
        for_each_core = self._batch * math.ceil(self.panels / block) * self.tiles // self._target.threads
        band = _even(self.tiles, max(min(_TILES_PER_PACKING, for_each_core) if self.packs_columns else 1, band))
        return self._balanced(tasks, block, band)

    def _balanced(self, tasks: int, block: int, band: int) -> tuple[int, int]:
        """For tasks of that size, or somewhat less if the last thread would then finish sooner."""
        fewest = math.ceil(self.panels / block), math.ceil(self.tiles / band)
        to_pack = _PACKING_ROWS / self.height  # in tiles, for each band
        to_start = 1 if self.streams else self._sharing / 16 if self.packs_rows else 0.04  # in panels, for each block

        def time(counts: tuple[int, int]) -> float:
            blocks, bands = counts
            joined = max(1, self._batch * blocks * bands // tasks)
            each = math.ceil(self._batch * blocks * bands / joined / self._target.threads) * joined
            taken = (math.ceil(each * self.panels / blocks) + each * to_start) * (self.tiles / bands + to_pack)
            return taken * (1 if counts == fewest else 1.01)

        if self._batch >= tasks:
            return fewest[0], band
        more_blocks = range(fewest[0], max(fewest[0], min(2 * fewest[0], self.panels * 9 // 16)) + 1)
        more_bands = range(fewest[1], min(fewest[1] + 3, self.tiles) + 1)
        blocks, bands = min(((blocks, bands) for bands in more_bands for blocks in more_blocks), key=time)
        return blocks, math.ceil(self.tiles / bands)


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
    height = math.sqrt(2 * _PACKING_ROWS * rows / groups)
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


def _tile_height(rows: int, registers: int, available: int, panels: float) -> int:
    """The last tile computes some rows again, and each tile loads the other factor, at about half a row's cost.

    A narrow last panel has too few sums in flight, and takes as long in a low tile as in a high one.
    """
    most = min(rows, _MOST_ROWS, (available - registers - 1) // registers)
    least = min(most, math.ceil(_CHAINS / registers))
    whole, rest = divmod(panels, 1)

    def cost(height: int) -> float:
        return math.ceil(rows / height) * (whole * (height + 0.5) + (rest and max(least, rest * height) + 0.5))

    return min((_even(rows, n) for n in range(least, most + 1)), key=cost)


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
        is_soon_repaid = rows > _FEW_ROWS or (rows >= _MOST_ROWS and size <= 4 * _SMALL_WEIGHTS)
        is_large = size * itemsize > target.level1_bytes and columns > width >= 8
        if is_large and is_whole and not is_streamed and (is_free or is_soon_repaid or not is_near):
            return width
    if isinstance(target, CpuTarget) and rows == 1 and size <= _SMALL_WEIGHTS:
        lanes, is_far = target.vector_bytes // itemsize, size * itemsize > target.level2_bytes
        if is_near and not is_free and (is_far or not columns * itemsize % CACHE_LINE):  # strips share no lines
            return None
        if is_far and not is_free and depth * itemsize >= _SHORTEST_RUN:  # a few rows at once come as quickly
            return None
        if size * itemsize > 2 * target.level1_bytes and columns > _CHAINS * lanes:  # read in order, it comes quickest
            return min((n * lanes for n in range(_CHAINS, _CHAINS // 2, -1)), key=lambda width: -columns % width)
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


def _even(count: int, most: int) -> int:
    """A size, up to `most`, that leaves the last part nearly as full as the others."""
    return math.ceil(count / math.ceil(count / max(most, 1)))
