"""Shape rules of the ops that make arrays or move their elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fusewright.errors import Error
from fusewright.ir.graph import codecs
from fusewright.ir.graph.attributes import PadDim, SliceDim
from fusewright.ir.graph.codecs import braces
from fusewright.ir.graph.dtypes import PRED, S32
from fusewright.ir.graph.ops.checks import (
    Axes,
    check_array,
    check_axes,
    check_one_axis,
    check_operand,
    check_per_axis,
    check_same_type,
)
from fusewright.ir.graph.ops.table import AXES, INTEGER, OPTIONAL_AXES, Attr, op, optional
from fusewright.ir.graph.ops.traits import (
    CHEAP,
    CHOOSERS,
    GIVEN,
    POINTWISE,
    UPDATES,
    VIEWS,
)
from fusewright.ir.graph.shapes import Shape


@op("parameter", GIVEN, number=Attr(None))
def parameter_shape(*, number: int, declared: Shape) -> Shape:
    if number < 0:
        raise Error(f"cannot have the negative number {number}")
    return declared


@op("constant", VIEWS, value=Attr(None))
def constant_shape(*, value: Any, declared: Shape) -> Shape:
    if not _holds(declared, value):
        raise Error(f"has a value that is not {declared}")
    return declared


def _holds(shape: Shape, value: Any) -> bool:
    if isinstance(value, tuple):
        return shape.is_tuple and len(value) == len(shape.elements) and all(map(_holds, shape.elements, value))
    return shape.is_array and bool(value.dtype == shape.dtype.numpy and value.shape == shape.dims)


@op("iota", VIEWS, iota_dimension=INTEGER)
def iota_shape(*, iota_dimension: int, declared: Shape) -> Shape:
    check_array(declared)
    check_axes("iota_dimension", (iota_dimension,), declared)
    return declared


@op("get-dimension-size", dimensions=AXES)
def get_dimension_size_shape(x: Shape, *, dimensions: Axes) -> Shape:
    if x.dims[check_one_axis(dimensions, x)] >= 2**31:
        raise Error(f"gives s32[], which cannot hold the size of axis {dimensions[0]} of {x}")
    return Shape(S32)


@op("broadcast", VIEWS, dimensions=OPTIONAL_AXES)
def broadcast_shape(x: Shape, *, dimensions: Axes, declared: Shape) -> Shape:
    check_array(declared)
    check_per_axis("dimensions", dimensions, x)
    check_axes("dimensions", dimensions, declared)
    for axis, target in enumerate(dimensions):
        if x.dims[axis] != declared.dims[target]:
            raise Error(f"maps axis {axis} of {x} to axis {target} of {declared}, which has another size")
    return declared if declared.dtype is x.dtype else Shape(x.dtype, declared.dims)


@op("reshape", VIEWS)
def reshape_shape(x: Shape, *, declared: Shape) -> Shape:
    check_array(declared)
    if x.size != declared.size:
        raise Error(f"cannot turn {x}, of {x.size} elements, into {declared}, of {declared.size}")
    return declared if declared.dtype is x.dtype else Shape(x.dtype, declared.dims)


@op("bitcast")
def bitcast_shape(x: Shape, *, declared: Shape) -> Shape:
    check_array(declared)
    if x.byte_size != declared.byte_size:
        raise Error(f"cannot turn {x}, of {x.byte_size} bytes, into {declared}, of {declared.byte_size}")
    if x.dtype is not declared.dtype and min(x.dtype.bits, declared.dtype.bits) < 8:
        raise Error(f"cannot change a type narrower than a byte, as from {x} to {declared}")
    return declared


@op("bitcast-convert", POINTWISE, CHEAP)
def bitcast_convert_shape(x: Shape, *, declared: Shape) -> Shape:
    check_array(declared)
    old, new = x.dtype, declared.dtype
    if old.is_complex != new.is_complex or (old is PRED) != (new is PRED):
        raise Error(f"cannot turn {x} into {declared}: {old} and {new} are different kinds of type")
    if old.bits != new.bits and 6 in (old.bits, new.bits):
        raise Error(f"cannot turn {x} into {declared}: a type of 6 bits keeps its width")
    if old.bits >= new.bits:
        return Shape(new, x.dims if old.bits == new.bits else (*x.dims, old.bits // new.bits))
    if x.dims[-1:] != (new.bits // old.bits,):
        raise Error(f"needs the last axis of {x} to have size {new.bits // old.bits} to make {declared}")
    return Shape(new, x.dims[:-1])


@op("transpose", VIEWS, dimensions=AXES)
def transpose_shape(x: Shape, *, dimensions: Axes) -> Shape:
    if sorted(dimensions) != list(range(x.rank)):
        raise Error(f"needs dimensions={braces(dimensions)} to be a permutation of the axes of {x}")
    return Shape(x.dtype, [x.dims[axis] for axis in dimensions])


@op("reverse", VIEWS, dimensions=AXES)
def reverse_shape(x: Shape, *, dimensions: Axes) -> Shape:
    check_axes("dimensions", dimensions, x)
    return x


@op("slice", VIEWS, slice=Attr(codecs.RANGES, ()))
def slice_shape(x: Shape, *, slice: tuple[SliceDim, ...]) -> Shape:
    check_per_axis("slice", slice, x)
    for axis, (start, limit, stride) in enumerate(slice):
        if stride < 1:
            raise Error(f"needs a positive stride, but has {stride} on axis {axis}")
        if not 0 <= start <= limit <= x.dims[axis]:
            raise Error(f"has the range [{start}:{limit}], which does not lie within axis {axis} of {x}")
    return Shape(x.dtype, [len(range(*dim)) for dim in slice])


@op("pad", CHOOSERS, padding=optional(codecs.PADDING, ()))
def pad_shape(x: Shape, value: Shape, *, padding: tuple[PadDim, ...]) -> Shape:
    check_operand("its padding value", value, Shape(x.dtype))
    check_per_axis("padding", padding, x)
    dims = []
    for axis, (size, (low, high, interior)) in enumerate(zip(x.dims, padding)):
        if interior < 0:
            raise Error(f"cannot have the negative interior padding {interior}")
        dims.append(low + size + max(size - 1, 0) * interior + high)
        if dims[-1] < 0:
            raise Error(f"would give axis {axis} of {x} the negative size {dims[-1]}")
    return Shape(x.dtype, dims)


@op("concatenate", CHOOSERS, dimensions=AXES)
def concatenate_shape(first: Shape, *rest: Shape, dimensions: Axes) -> Shape:
    axis = check_one_axis(dimensions, first)
    before, after = first.dims[:axis], first.dims[axis + 1 :]
    for x in rest:
        check_same_type(first, x)
        if x.rank != first.rank or x.dims[:axis] != before or x.dims[axis + 1 :] != after:
            raise Error(f"needs operands that differ only along axis {axis}, but got {first} and {x}")
    return Shape(first.dtype, (*before, sum(x.dims[axis] for x in (first, *rest)), *after))


def _check_window(x: Shape, starts: Sequence[Shape], sizes: Sequence[int]) -> None:
    if len(starts) != x.rank:
        raise Error(f"needs a start index operand for each of the {x.rank} axes of {x}, but has {len(starts)}")
    for start in starts:
        if start.dims or not start.dtype.is_integer:
            raise Error(f"needs each start index to be an integer scalar, but got {start}")
        check_same_type(starts[0], start)
    if len(sizes) != x.rank or not all(0 <= size <= whole for size, whole in zip(sizes, x.dims)):
        raise Error(f"cannot fit {Shape(x.dtype, sizes)} in {x}")


@op("dynamic-slice", VIEWS, dynamic_slice_sizes=AXES)
def dynamic_slice_shape(x: Shape, *starts: Shape, dynamic_slice_sizes: Axes) -> Shape:
    check_per_axis("dynamic_slice_sizes", dynamic_slice_sizes, x)
    _check_window(x, starts, dynamic_slice_sizes)
    return Shape(x.dtype, dynamic_slice_sizes)


@op("dynamic-update-slice", UPDATES)
def dynamic_update_slice_shape(x: Shape, update: Shape, *starts: Shape) -> Shape:
    check_same_type(x, update)
    _check_window(x, starts, update.dims)
    return x
