"""Chooses the axis of a contraction's result that lies along the lanes of its tiles, by estimating cycles."""

from __future__ import annotations

from typing import NamedTuple

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import backward_slice, code_size, extent, indices, padded_load
from fusewright.ir.kernel.contraction import Contraction
from fusewright.ir.kernel.ir import Statement, Value
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import contractions as cost
from fusewright.passes.cost import tiles
from fusewright.passes.cost.cpu import square_side
from fusewright.passes.schedule.dims import Dim, ceil_div, dims_of, volume


class Factor:
    """One side of the product, with the statements that compute it."""

    def __init__(self, value: Value, loop: ir.Map, found: Contraction) -> None:
        self.value, self._found, inner = value, found, found.inner
        self.statements: list[Statement] = backward_slice([*loop.body, *inner.body], [value])
        self.depth = dims_of(ir.Map(inner.axes, self.statements))  # may join more axes than the product's
        self.is_load = isinstance(padded_load(value) or value, ir.Load)
        loads = (statement for statement in self.statements if isinstance(statement, ir.Load))
        self.source = max(loads, key=lambda load: load.buffer.byte_size, default=None)

    def facts(self, is_near: bool, points: Dim, is_packed: bool = False) -> tiles.Factor:
        stretch = tiles.Stretch.POINTS if is_packed else self._stretch(points)
        sizes = code_size(self.statements), self.source.buffer.byte_size if self.source else 0
        return tiles.Factor(self.is_load, is_near, *sizes, stretch, is_packed, self._found.is_in_pairs)

    def _stretch(self, points: Dim) -> tiles.Stretch | None:
        if not self.source or len(self.depth) > 1 or any(isinstance(s, ir.Bind) for s in self.statements):
            return None
        (terms,) = self.depth
        strides = self.source.index.stride(points.axis), self.source.index.stride(terms.axis)
        if strides == (terms.extent, 1):
            return tiles.Stretch.POINTS
        return tiles.Stretch.TERMS if strides == (1, points.extent) else None

    def runs_along(self, dim: Dim, steps: tuple[int, ...] = (0, 1)) -> bool:
        """Does it read nothing but neighbouring elements on the way along this dim?"""
        is_indirect = any(isinstance(s, ir.Bind) for s in self.statements) and not self.is_load
        load = padded_load(self.value)
        strides = (index.stride(dim.axis) for index in indices([load] if load else self.statements))
        word = self._found.word if dim.axis is self.depth[-1].axis else 1
        return not is_indirect and all(stride in steps or stride == word > 1 for stride in strides)


class Orientation(NamedTuple):
    """`along` varies with the columns, which are the lanes, and `across` with the rows."""

    across: Factor
    along: Factor
    batch: list[Dim]
    rows: list[Dim]
    columns: Dim
    is_turned: bool  # the columns are not the result's last axis, so each lane is stored on its own
    panels: list[Dim]  # further columns, if `along` is packed already and `columns` are those of one panel

    def sizes(self, depth: list[Dim], itemsize: int, target: CpuTarget, may_overlap: bool) -> tiles.Sizes:
        is_near = self.across.runs_along(depth[-1], (1, -1) if self.across.is_load else (0, 1))
        across = self.across.facts(is_near, self.rows[-1])
        along = self.along.facts(self.along.runs_along(self.columns), self.columns, bool(self.panels))
        extents = volume(self.batch), volume(self.rows), volume([*self.panels, self.columns])
        return tiles.Sizes(target, itemsize, extents, [dim.extent for dim in depth], across, along, may_overlap)

    def is_symmetric(self) -> bool:
        """Is it x times its own transpose?"""
        across, along, (rows, *more) = self.across.value, self.along.value, self.rows
        if more or self.panels or not (isinstance(across, ir.Load) and isinstance(along, ir.Load)):
            return False
        either = ir.axis(rows.extent).index
        are_alike = across.index.substitute(rows.at(either)) == along.index.substitute(self.columns.at(either))
        return across.buffer is along.buffer and rows.extent == self.columns.extent and are_alike

    def square(self, width: int, lanes: int) -> int:
        """The side of the squares in which a panel is transposed as it is packed, or 0 if it is not."""
        along, run = self.along, self.along.depth[-1]
        is_large = volume([*self.batch, self.columns, *along.depth]) >= cost.LEAST_TRANSPOSED
        transposes = is_large and along.runs_along(run) and not along.runs_along(self.columns)
        return square_side(width, lanes, run.extent) if transposes else 0


def orient(loop: ir.Map, found: Contraction, target: CpuTarget) -> Orientation:
    """Every choice adds the same terms in the same order."""
    dims = dims_of(loop)
    left, right = (Factor(value, loop, found) for value in (found.across, found.along))
    options = []
    for across, along, others, own in (
        (left, right, found.rows, found.columns),
        (right, left, found.columns, found.rows),
    ):
        rows = [dim for dim in dims if dim.axis in others]
        for columns in (dim for dim in reversed(dims) if dim.axis in own):
            is_panel = columns.extent == cost.tile_width(target, found.total.dtype.itemsize, volume(rows))
            is_dense = along.runs_along(columns) and along.runs_along(along.depth[-1], (columns.extent,))
            is_packed = is_panel and is_dense and along.is_load
            panels = [dim for dim in dims if dim.axis in own and dim is not columns] if is_packed else []
            batch = [dim for dim in dims if dim is not columns and dim not in rows and dim not in panels]
            options.append(Orientation(across, along, batch, rows, columns, columns is not dims[-1], panels))
    lanes, depth = target.vector_bytes // found.total.dtype.itemsize, extent(found.inner.axes)
    after = code_size(statement for statement in loop.body if isinstance(statement, ir.Load | ir.Store))
    return min(options, key=lambda option: _cycles(option, depth, lanes, after))


def _cycles(option: Orientation, depth: int, lanes: int, accesses_after: int) -> float:
    rows, columns = volume(option.rows), volume([*option.panels, option.columns])
    vectors = ceil_div(columns, lanes)
    cycles = rows * vectors * depth * cost.PRODUCT_CYCLES[min(vectors, len(cost.PRODUCT_CYCLES)) - 1]
    if option.along.runs_along(option.columns):
        cycles += vectors * depth
    else:
        cycles += columns * depth * (cost.TRANSPOSED_CYCLES if option.square(columns, lanes) else cost.SCALAR_CYCLES)
    if not option.across.is_load:
        cycles += rows * depth * code_size(option.across.statements) / 2
    if not option.across.runs_along(option.across.depth[-1], (0, 1, -1)) and rows * depth >= cost.LEAST_TRANSPOSED:
        cycles += rows * depth * cost.STRIDED_CYCLES
    if option.is_turned:
        cycles += rows * columns * accesses_after * cost.SCALAR_CYCLES
    return cycles * volume(option.batch)
