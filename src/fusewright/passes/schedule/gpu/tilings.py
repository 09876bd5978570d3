"""Decides which block of a contraction's result a workgroup takes, and whether tensor cores multiply for it."""

from __future__ import annotations

import math
from typing import NamedTuple

from fusewright.ir.graph.dtypes import BF16, F16, F32, S32, DType
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, extent, maps
from fusewright.ir.kernel.contraction import Contraction, find_contraction
from fusewright.ir.targets import GpuTarget
from fusewright.passes.cost import gpu as cost
from fusewright.passes.cost.gpu import SLAB, TILE_SIDE
from fusewright.passes.schedule.dims import Dim, ceil_div, dims_of, volume
from fusewright.passes.schedule.gpu.sizes import VECTOR_BYTES, power_above


class Tiling(NamedTuple):
    """A tile is `height` by `width` squares of `TILE_SIDE`."""

    found: Contraction
    batch: list[Dim]
    rows: list[Dim]
    columns: list[Dim]
    height: int
    width: int
    matrix_type: DType | None  # in which tensor cores take the factors

    @property
    def extents(self) -> list[int]:
        """Of the grid of workgroups."""
        sides = (
            ceil_div(volume(self.rows), TILE_SIDE * self.height),
            ceil_div(volume(self.columns), TILE_SIDE * self.width),
        )
        return [volume(self.batch), *sides]

    @property
    def shared_bytes(self) -> int:
        """At most. Tensor cores have two slabs of each factor, and every line of a slab is padded by a vector."""
        points = TILE_SIDE * (self.height + self.width)
        if self.matrix_type:
            return 2 * (points + TILE_SIDE) * (4 * cost.SLAB_WORDS + VECTOR_BYTES)
        return SLAB * (points * self.found.total.dtype.itemsize + 2 * VECTOR_BYTES)

    def depth_block(self, target: GpuTarget) -> int:
        """How many terms one workgroup should take, if there are to be enough workgroups. Few are left over."""
        depth, blocks = self.found.depth, cost.wanted_tiles(target) // math.prod(self.extents)
        blocks = min(blocks, depth // cost.SHALLOWEST_BLOCK)
        return depth // blocks // SLAB * SLAB if blocks > 1 else depth


def find_tiling(loop: ir.Map, target: GpuTarget, repeats: int = 1) -> Tiling | None:
    """`repeats` counts the iterations of loops around it that could join its batch."""
    found = find_contraction(loop) if target.group_threads >= TILE_SIDE * TILE_SIDE else None
    if not found or not set(effects([found.inner]).loads).isdisjoint(effects([loop]).writes):
        return None
    dims, depth = dims_of(loop), extent(found.inner.axes)
    rows, columns = ([dim for dim in dims if dim.axis in axes] for axes in (found.rows, found.columns))
    if not cost.tiles_pay(volume(rows), volume(columns), depth, repeats * volume(dims) * depth):
        return None
    most = cost.SUM_BYTES // max(found.total.dtype.itemsize, 4)
    height, width = (min(power_above(ceil_div(volume(side), TILE_SIDE)), most) for side in (rows, columns))
    batch = [dim for dim in dims if dim not in rows and dim not in columns]
    matrix_type = next((dtype for dtype in target.matrix_types if _suits(found, dtype)), None)
    tiling = Tiling(found, batch, rows, columns, height, width, matrix_type)
    while tiling.height * tiling.width > 1:
        # A deep sum is cut into blocks, which makes more tiles without making them smaller.
        blocks = max(depth // (4 * cost.SHALLOWEST_BLOCK), 1)
        is_enough = math.prod(tiling.extents) * blocks >= cost.wanted_tiles(target) // 2
        if tiling.shared_bytes <= target.shared_bytes and (is_enough or tiling.height * tiling.width <= 4):
            break
        longer = "height" if tiling.height >= tiling.width else "width"
        tiling = tiling._replace(**{longer: getattr(tiling, longer) // 2})
    return tiling


def may_total_negative_zero(body: list[ir.Statement]) -> bool:
    """Tensor cores never give that, and nor does a sum that starts from +0, as that of every dot does."""
    inits = (found.inner.reductions[0].inits[0] for found in map(find_contraction, maps(body)) if found)
    return any(init.dtype.is_float and not (isinstance(init, ir.Const) and not init.bits) for init in inits)


def _suits(found: Contraction, dtype: DType) -> bool:
    if found.total.dtype is not (F32 if dtype.is_float else S32):
        return False
    if dtype is F32:
        return found.product.detail is ir.ROUGH
    return all(_holds(dtype, _narrowest(factor)) for factor in (found.across, found.along))


def _narrowest(factor: ir.Value) -> DType:
    """The type that it has been widened from."""
    if isinstance(factor, ir.Op) and factor.opcode in ("widen", "round_to"):
        narrow: DType = factor.detail
        return narrow
    if isinstance(factor, ir.Op) and factor.opcode == "convert" and factor.args[0].dtype.bits <= 8:
        return factor.args[0].dtype
    return factor.dtype


def _holds(dtype: DType, narrow: DType) -> bool:
    """Every byte's value is one of bf16's, and but for the type that is all exponent, of f16's."""
    is_byte = narrow.bits <= 8 and (dtype is BF16 or (dtype is F16 and narrow.name != "f8e8m0fnu"))
    return narrow is dtype or is_byte
