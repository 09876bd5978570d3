"""The sizes of a contraction's tiles and tasks, and what is packed, from the machine's registers and caches."""

from __future__ import annotations

from fusewright.ir.kernel.analysis import code_size
from fusewright.ir.targets import CpuTarget
from fusewright.passes.schedule.cpu.contractions.orientations import Orientation
from fusewright.passes.schedule.dims import Dim, ceil_div, even_block, volume

_LIGHT_FACTOR = 12
_MOST_ROWS = 8
_FEW_ROWS = 48
_STREAMS = 16
_SHORTEST_RUN, _LONGEST_RUN = 1024, 8192  # bytes of a row that a task streams
_TILES_PER_PACKING = 12  # a task that packs for itself should use its panels at least this often
_PANELS_PER_PACKING = 4  # and its rows so often
_SHORTEST_STAGE, _LONGEST_STAGE = 64, 256  # terms


class Sizes:
    """A tile is `height` by `width`. The columns make `panels` of that width and a `rest`, and the rows make `tiles`.

    With a `stage`, all of a task's tiles advance together, by so many steps of the outermost depth at a time.
    """

    def __init__(self, chosen: Orientation, depth: list[Dim], itemsize: int, target: CpuTarget) -> None:
        across, along = chosen.across, chosen.along
        self._batch, self._itemsize, self._target = volume(chosen.batch), itemsize, target
        self.lanes = target.vector_bytes // itemsize
        rows, columns = volume(chosen.rows), chosen.columns.extent
        registers = 4 if target.vector_registers >= 32 or rows <= 2 else 2
        self.width = min(columns, self.lanes * registers)
        registers = 1 << (ceil_div(self.width, self.lanes) - 1).bit_length()
        self.height = even_block(rows, min(_MOST_ROWS, (target.vector_registers - registers - 1) // registers))
        self.tiles = ceil_div(rows, self.height)
        self.panels, self.rest = divmod(columns, self.width)

        depth_bytes = volume(depth) * itemsize
        is_near = along.runs_along(chosen.columns)
        is_far = along.source_bytes > target.level2_bytes and code_size(along.statements) <= _LIGHT_FACTOR
        is_long = len(depth) == 1 and depth[0].extent >= 4 * _STREAMS
        self._streams = is_near and is_far and is_long and columns * itemsize >= 2 * _SHORTEST_RUN and rows <= _FEW_ROWS
        is_reused = self.tiles > 2 and depth_bytes * columns > target.level1_bytes
        self.packs_columns = not self._streams and (is_reused or not is_near or (self.tiles > 2 and not along.is_load))
        are_rows_near = across.is_load and across.runs_along(depth[-1], (1, -1))
        are_rows_far = not are_rows_near and depth_bytes * rows > target.level1_bytes
        self.packs_rows = not self._streams and are_rows_far and self.panels > 1

        self.stage = _STREAMS if self._streams else 0
        fitting = target.level2_bytes // 2 // (depth_bytes * self.width)
        if self.packs_columns and fitting < min(self.panels, _PANELS_PER_PACKING if self.packs_rows else 1):
            self.stage = _even_stage(depth)
        self._terms = volume(depth[1:]) * (self.stage or depth[0].extent)

    def task(self, tasks: int) -> tuple[int, int]:
        """In panels and in tiles. No sum depends on it."""
        wanted = ceil_div(ceil_div(tasks, 4 if self._streams else 2), self._batch)
        panel_bytes = self.width * self._itemsize
        if self._streams:
            narrowest, widest = _SHORTEST_RUN // panel_bytes, _LONGEST_RUN // panel_bytes
            return even_block(self.panels, max(narrowest, min(widest, self.panels // wanted))), self.tiles
        room = self._target.level2_bytes // 2  # for each of the panels, the rows and the sums
        widest = even_block(self.panels, room // (self._terms * panel_bytes))
        narrowest = min(widest, _PANELS_PER_PACKING if self.packs_rows else 2)
        block = even_block(self.panels, max(narrowest, min(widest, self.panels // wanted)))
        band = ceil_div(self.tiles, ceil_div(wanted, ceil_div(self.panels, block)))
        if self.stage:
            band = min(band, room // (self.height * max(block * panel_bytes, self._terms * self._itemsize)))
        return block, even_block(self.tiles, max(_TILES_PER_PACKING if self.packs_columns else 1, band))


def _even_stage(depth: list[Dim]) -> int:
    """A divisor of the outermost extent that makes stages of a good length, or 0."""
    whole, inside = depth[0].extent, volume(depth[1:])
    longest = min(whole // 2, max(1, _LONGEST_STAGE // inside))
    return next(
        (steps for steps in range(longest, 0, -1) if not whole % steps and steps * inside >= _SHORTEST_STAGE), 0
    )
