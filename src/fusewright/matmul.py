"""A dot's operands as batched matrices: dimension groups, orders and strides."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from fusewright.errors import Error
from fusewright.ir.graph.shapes import Shape

__all__ = ["MatrixLayout", "Order", "batch_row_column_shape", "non_contracting_dims"]

_BATCH, _ROWS, _COLUMNS = range(3)
_GROUP_NAMES = ("batch", "row", "column")


def non_contracting_dims(shape: Shape, batch_dims: Iterable[int], contracting_dims: Iterable[int]) -> tuple[int, ...]:
    """The dimensions that are in neither list, ascending."""
    return _unlisted_dims(shape, {"batch": tuple(batch_dims), "contracting": tuple(contracting_dims)})


def batch_row_column_shape(
    shape: Shape, batch_dims: Iterable[int], row_dims: Iterable[int], col_dims: Iterable[int]
) -> Shape:
    """The same memory as [batch, rows, columns]. Each group must be one physical run, in its listed order."""
    groups = (tuple(batch_dims), tuple(row_dims), tuple(col_dims))
    if unlisted := _unlisted_dims(shape, dict(zip(_GROUP_NAMES, groups))):
        raise Error(f"dimension {unlisted[0]} of {shape} is not a batch, row or column dimension")
    depths = []
    for name, group in zip(_GROUP_NAMES, groups):
        places = [shape.layout.index(dim) for dim in group]
        if places and max(places) - min(places) >= len(places):
            raise Error(f"the {name} dimensions {group} of {shape} interleave with another group in memory")
        if places != sorted(places, reverse=True):
            raise Error(f"the {name} dimensions {group} of {shape} are in the wrong physical order: not major to minor")
        depths.append(min(places, default=shape.rank))
    layout = sorted((_COLUMNS, _ROWS, _BATCH), key=depths.__getitem__)  # stable, which places the empty groups
    return Shape(shape.dtype, (math.prod(shape.dims[dim] for dim in group) for group in groups), layout)


def _unlisted_dims(shape: Shape, groups: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    _check_array(shape)
    owners: dict[int, str] = {}
    for name, group in groups.items():
        for dim in group:
            if dim not in range(shape.rank):
                raise Error(f"{name} dimension {dim!r} is out of range for {shape}, which has rank {shape.rank}")
            if dim in owners:
                how = f"twice as a {name}" if owners[dim] == name else f"as both a {owners[dim]} and a {name}"
                raise Error(f"dimension {dim} of {shape} is listed {how} dimension")
            owners[dim] = name
    return tuple(dim for dim in range(shape.rank) if dim not in owners)


def _check_array(shape: object) -> None:
    if not isinstance(shape, Shape):
        raise Error(f"expected a Shape, as fusewright.parse_shape makes, but got {shape!r}")
    if not shape.is_array:
        raise Error(f"{shape} is not the shape of an array")


class Order(enum.Enum):
    ROW_MAJOR = "row-major"
    COLUMN_MAJOR = "column-major"


@dataclass(frozen=True, slots=True)
class MatrixLayout:
    """A batch of matrices in memory. Strides count elements."""

    batch_size: int
    num_rows: int
    num_cols: int
    order: Order
    leading_dim_stride: int  # between rows if row-major, else between columns
    batch_stride: int  # 0 for a batch of one, which broadcasts

    @staticmethod
    def of(shape: Shape) -> MatrixLayout:
        """The layout of a [batch, rows, columns] shape."""
        _check_array(shape)
        if shape.rank != 3:
            raise Error(f"a matrix layout needs a [batch, rows, columns] shape, but {shape} has rank {shape.rank}")
        minor = shape.layout[0]
        if minor == _BATCH:
            raise Error(f"the batch dimension of {shape} is the most minor, so no row or column is contiguous")
        strides = {dim: math.prod(shape.dims[d] for d in shape.layout[:at]) for at, dim in enumerate(shape.layout)}
        order, leading = (Order.ROW_MAJOR, _ROWS) if minor == _COLUMNS else (Order.COLUMN_MAJOR, _COLUMNS)
        batch, rows, columns = shape.dims
        return MatrixLayout(batch, rows, columns, order, strides[leading], 0 if batch == 1 else strides[_BATCH])


class GemmPlan(NamedTuple):
    """The arguments of a column-major strided batched GEMM, C = op(A) op(B). A is the right operand if `swapped`."""

    swapped: bool
    transpose_a: bool
    transpose_b: bool
    m: int
    n: int
    k: int
    lda: int
    ldb: int
    ldc: int
    stride_a: int
    stride_b: int
    stride_c: int
    batch_count: int


def plan_gemm(lhs: MatrixLayout, rhs: MatrixLayout, result: MatrixLayout) -> GemmPlan:
    """How BLAS multiplies the matrices where they lie."""
    sizes = [f"{each.batch_size}x{each.num_rows}x{each.num_cols}" for each in (lhs, rhs, result)]
    if (lhs.num_rows, lhs.num_cols, rhs.num_cols) != (result.num_rows, rhs.num_rows, result.num_cols) or any(
        operand.batch_size not in (1, result.batch_size) for operand in (lhs, rhs)
    ):
        raise Error(f"batched matrices of {sizes[0]} and {sizes[1]} do not multiply to {sizes[2]}")
    # A row-major result is the column-major transpose, which is the product of the transposes in reverse.
    swapped = result.order is Order.ROW_MAJOR
    a, b = (rhs, lhs) if swapped else (lhs, rhs)
    m, n = (result.num_cols, result.num_rows) if swapped else (result.num_rows, result.num_cols)
    lda, ldb, ldc = (max(1, each.leading_dim_stride) for each in (a, b, result))  # BLAS refuses 0 even when empty
    return GemmPlan(
        swapped=swapped,
        transpose_a=a.order is not result.order,
        transpose_b=b.order is not result.order,
        m=m,
        n=n,
        k=lhs.num_cols,
        lda=lda,
        ldb=ldb,
        ldc=ldc,
        stride_a=a.batch_stride,
        stride_b=b.batch_stride,
        stride_c=result.batch_stride,
        batch_count=result.batch_size,
    )
