"""Chooses the axis of a contraction's result that lies along the lanes of its tiles, by estimating cycles."""

from __future__ import annotations

from dataclasses import dataclass

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import backward_slice, code_size, extent, indices
from fusewright.ir.kernel.contraction import Contraction
from fusewright.ir.kernel.ir import Statement, Value
from fusewright.ir.targets import CpuTarget
from fusewright.passes.schedule.cpu.transposes import square_side
from fusewright.passes.schedule.dims import Dim, ceil_div, dims_of, volume

# The cycles of one vector's multiply-add in a tile of one, two, or more registers a row. A narrow one waits for loads.
_PRODUCT_CYCLES = (0.9, 0.6, 0.5)
_TRANSPOSED_CYCLES = 0.35  # for each element
_SCALAR_CYCLES = 1.5
_LEAST_TRANSPOSED = 1 << 12  # elements; fewer are not worth the code


class Factor:
    """One side of the product, with the statements that compute it."""

    def __init__(self, value: Value, loop: ir.Map, inner: ir.Map) -> None:
        self.value = value
        self.statements: list[Statement] = backward_slice([*loop.body, *inner.body], [value])
        self.depth = dims_of(ir.Map(inner.axes, self.statements))  # may join more axes than the product's
        self.is_load = isinstance(value, ir.Load)
        self.source_bytes = max((s.buffer.byte_size for s in self.statements if isinstance(s, ir.Load)), default=0)

    def runs_along(self, dim: Dim, steps: tuple[int, ...] = (0, 1)) -> bool:
        """Does it read nothing but neighbouring elements on the way along this dim?"""
        is_indirect = any(isinstance(s, ir.Bind) for s in self.statements) and not self.is_load
        return not is_indirect and all(index.stride(dim.axis) in steps for index in indices(self.statements))


@dataclass(frozen=True)
class Orientation:
    """`along` varies with the columns, which are the lanes, and `across` with the rows."""

    across: Factor
    along: Factor
    batch: list[Dim]
    rows: list[Dim]
    columns: Dim
    is_turned: bool  # the columns are not the result's last axis, so each lane is stored on its own

    def square(self, width: int, lanes: int) -> int:
        """The side of the squares in which a panel is transposed as it is packed, or 0 if it is not."""
        along, run = self.along, self.along.depth[-1]
        is_large = volume([*self.batch, self.columns, *along.depth]) >= _LEAST_TRANSPOSED
        transposes = is_large and along.runs_along(run) and not along.runs_along(self.columns)
        return square_side(width, lanes, run.extent) if transposes else 0


def orient(loop: ir.Map, found: Contraction, target: CpuTarget) -> Orientation:
    """Every choice adds the same terms in the same order."""
    dims = dims_of(loop)
    left, right = (Factor(value, loop, found.inner) for value in (found.across, found.along))
    options = []
    for across, along, others, own in (
        (left, right, found.rows, found.columns),
        (right, left, found.columns, found.rows),
    ):
        rows = [dim for dim in dims if dim.axis in others]
        for columns in (dim for dim in reversed(dims) if dim.axis in own):
            batch = [dim for dim in dims if dim is not columns and dim not in rows]
            options.append(Orientation(across, along, batch, rows, columns, columns is not dims[-1]))
    lanes, depth = target.vector_bytes // found.total.dtype.itemsize, extent(found.inner.axes)
    after = code_size(statement for statement in loop.body if isinstance(statement, ir.Load | ir.Store))
    return min(options, key=lambda option: _cycles(option, depth, lanes, after))


def _cycles(option: Orientation, depth: int, lanes: int, accesses_after: int) -> float:
    rows, columns = volume(option.rows), option.columns.extent
    vectors = ceil_div(columns, lanes)
    cycles = rows * vectors * depth * _PRODUCT_CYCLES[min(vectors, len(_PRODUCT_CYCLES)) - 1]
    if option.along.runs_along(option.columns):
        cycles += vectors * depth
    else:
        cycles += columns * depth * (_TRANSPOSED_CYCLES if option.square(columns, lanes) else _SCALAR_CYCLES)
    if not option.across.is_load:
        cycles += rows * depth * code_size(option.across.statements) / 2
    if option.is_turned:
        cycles += rows * columns * accesses_after * _SCALAR_CYCLES
    return cycles * volume(option.batch)
