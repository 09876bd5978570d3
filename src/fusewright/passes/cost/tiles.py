"""The sizes of a contraction's register tiles and tasks on a CPU, and what those pack and fetch ahead."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

from fusewright.ir.targets import CACHE_LINE, CpuTarget
from fusewright.passes.cost.contractions import (
    CHAINS,
    LEAST_TRANSPOSED,
    MOST_ROWS,
    PACKING_ROWS,
    PRODUCT_CYCLES,
    SCALAR_CYCLES,
    SHORTEST_RUN,
    tile_width,
)

_COLUMNS_PER_WASTED = 32  # with fewer, a narrower last panel is worth a second copy of the code
_LIGHT_FACTOR = 24  # instructions, which hide behind the wait for memory
_CONVERTED_LOAD = 3
_CODE_PER_ACCESS = 16  # of an epilogue, which loses less to its few lanes than to accesses lane by lane
_STREAMED_ROWS, _UNPACKED_ROWS = 96, 24  # with no more, the other factor is streamed, or read where it lies
_STREAMS = 16  # that a prefetcher can follow
_STREAMED_SLAB = 64  # terms, where that prefetcher is not relied on
_WIDE_TILE = 4 * CACHE_LINE  # its rows come from the second cache as quickly where they lie as from a copy
PANELS_AHEAD = 2  # in such a stream
_PAGE = 4096
_LONGEST_RUN = 8192  # bytes of a row that a task streams
_TILES_PER_PACKING = 12  # a task that packs for itself should use its panels at least this often
_PANELS_PER_PACKING = 4  # and its rows so often
_TILES_PER_FETCH = 40  # with more, the wait for a panel from memory is too small a share to hide
_HUGE_ARRAY = 16  # times the second cache; a larger one comes from memory each time that it is read
_LEAST_BLOCK_BYTES = 256  # across a block of panels, for its arithmetic to hide the reading of such rows
_PANELS_IN_SLAB = 8  # enough to take turns at fetching the rows of the next tile
_LONGEST_SLAB = 256  # terms, if the rows are packed too
_TALL_BAND = 64 * PACKING_ROWS  # beside whose arithmetic the packing of their panels is nothing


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
        self._itemsize, self._target, self._depth = itemsize, target, depth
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

        self._choose_for_columns(along, rows, columns)
        self._choose_for_rows(across, rows)
        self.slab = self._slab()
        self._terms = math.prod(depth[1:]) * (self.slab or depth[0])
        self.next_rows = None if self._fetches_weights else self._to_fetch(across)
        self.next_columns = self._to_fetch(along) if self.tiles <= _TILES_PER_FETCH else None

    def _choose_for_columns(self, along: Factor, rows: int, columns: int) -> None:
        """Whether their factor is streamed from end to end, and whether it is packed."""
        target, depth, row_bytes = self._target, self._depth, columns * self._itemsize
        is_far = along.source_bytes > target.level2_bytes and along.code_size <= _LIGHT_FACTOR
        is_long = len(depth) == 1 and depth[0] >= _STREAMED_SLAB and row_bytes >= 2 * SHORTEST_RUN
        is_large = depth[0] >= 4 * _STREAMED_SLAB and along.source_bytes > 4 * target.level2_bytes
        is_wide = self.width * self._itemsize >= _WIDE_TILE and rows > 2
        unpacked_rows = _STREAMED_ROWS if is_wide and along.code_size <= _CONVERTED_LOAD else _UNPACKED_ROWS
        is_short = rows <= (_STREAMED_ROWS if is_large else unpacked_rows)
        self.streams = along.is_near and not along.is_packed and is_far and is_long and is_short
        is_reused = self.tiles > 2 and (math.prod(depth) * row_bytes > target.level1_bytes or not along.is_load)
        is_direct = along.is_packed or (self.streams and rows <= unpacked_rows and not along.is_paired)
        self.packs_columns = not is_direct and (is_reused or not along.is_near or along.is_paired)
        self.fetches_stream = self.streams and is_wide and is_direct
        self._fetches_weights = along.is_packed and is_far and self.tiles <= _TILES_PER_FETCH

    def _choose_for_rows(self, across: Factor, rows: int) -> None:
        if across.is_near or across.is_paired:  # what is computed for one element takes as long as for a vector of them
            self.packs_rows = not across.is_load
        else:
            term_bytes = rows * self._itemsize
            is_repaid = self.panels > (_PANELS_PER_PACKING if term_bytes <= 4 * CACHE_LINE else 1)
            are_cached = math.prod(self._depth) * term_bytes <= self._target.level1_bytes
            self.packs_rows = is_repaid and not (self.streams or are_cached)
        self._sharing = _PANELS_PER_PACKING * (1 if across.is_near and not across.is_paired else 3)  # these pack slowly
        self._are_rows_huge = len(self._depth) == 1 and self._is_huge(across.source_bytes) and not self._fetches_weights

    def _slab(self) -> int:
        target, (steps, *inner) = self._target, self._depth
        if self.streams and (self.packs_columns or self.fetches_stream):
            return _STREAMED_SLAB
        if self.streams:  # rows whole pages apart meet in the first cache, which has a way for each page of its size
            return min(_STREAMS, target.level1_bytes // _PAGE)
        if self._in_cache(math.prod(self._depth)) >= min(self.panels, self._fewest_panels()):
            return 0
        terms = _LONGEST_SLAB if self.packs_rows else self._in_cache(_PANELS_IN_SLAB)
        return _even(steps, min(steps // 2, terms // math.prod(inner)))

    def _in_cache(self, count: int) -> int:
        """How many panels of so many terms fit half of the second cache, or how many terms of so many panels."""
        return self._target.level2_bytes // 2 // (count * self.width * self._itemsize)

    def _to_fetch(self, factor: Factor) -> Stretch | None:
        is_far = factor.source_bytes > self._target.level2_bytes and not self.streams
        has_next_terms = (self.slab > 0 or self._batch > 1) and self.panels <= self._in_cache(self._terms)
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
            narrowest, widest = SHORTEST_RUN // panel_bytes, _LONGEST_RUN // panel_bytes
            block = _even(self.panels, max(narrowest, min(widest, math.ceil(self.panels / wanted))))
            return self._balanced(tasks, block, self.tiles)
        blocks = 4 if self._fetches_weights else 1  # small ones, since a task's first is not fetched ahead
        fitting = self._in_cache(blocks * self._terms)
        widest = self.panels if self.panels - self._overlaps <= fitting else _even(self.panels, fitting)
        is_tall = self.tiles * self.height >= 2 * self.panels * self.width  # so each block's copy of rows costs most
        for_packing = (widest if is_tall else self._sharing) if self.packs_rows else 2
        has_rows_for_all = self._are_rows_huge or (is_tall and self.tiles * self.height >= wanted * _TALL_BAND)
        narrowest = widest if has_rows_for_all else min(widest, for_packing)
        block = _even(self.panels, max(narrowest, min(widest, self.panels // wanted)))
        band = math.ceil(self.tiles / math.ceil(wanted / math.ceil(self.panels / block)))
        if self.slab:
            room = self._target.level2_bytes // 2  # for each of the rows and the sums
            packed_rows = room // max(block * panel_bytes, self._terms * self._itemsize)
            band = min(band, (packed_rows if self.packs_rows else _TALL_BAND) // self.height)
        for_each_core = self._batch * math.ceil(self.panels / block) * self.tiles // self._target.threads
        band = _even(self.tiles, max(min(_TILES_PER_PACKING, for_each_core) if self.packs_columns else 1, band))
        return self._balanced(tasks, block, band)

    def _balanced(self, tasks: int, block: int, band: int) -> tuple[int, int]:
        """For tasks of that size, or somewhat less if the last thread would then finish sooner."""
        fewest = math.ceil(self.panels / block), math.ceil(self.tiles / band)
        to_pack = PACKING_ROWS / self.height  # in tiles, for each band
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


def _tile_height(rows: int, registers: int, available: int, panels: float) -> int:
    """The last tile computes some rows again, and each tile loads the other factor, at about half a row's cost.

    A narrow last panel has too few sums in flight, and takes as long in a low tile as in a high one.
    """
    most = min(rows, MOST_ROWS, (available - registers - 1) // registers)
    least = min(most, math.ceil(CHAINS / registers))
    whole, rest = divmod(panels, 1)

    def cost(height: int) -> float:
        return math.ceil(rows / height) * (whole * (height + 0.5) + (rest and max(least, rest * height) + 0.5))

    return min((_even(rows, n) for n in range(least, most + 1)), key=cost)


def _even(count: int, most: int) -> int:
    """A size, up to `most`, that leaves the last part nearly as full as the others."""
    return math.ceil(count / math.ceil(count / max(most, 1)))
