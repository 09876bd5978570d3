"""Shape rules of gather and scatter, which share one way to turn indices into windows."""

from __future__ import annotations

from typing import Any

from fusewright.errors import Error
from fusewright.ir.graph.codecs import braces
from fusewright.ir.graph.ops.checks import (
    Axes,
    check_axes,
    check_combiner,
    check_per_axis,
    check_same_dims,
    check_same_type,
    one_or_tuple,
)
from fusewright.ir.graph.ops.table import AXES, COMPUTATION, FLAG, INTEGER, OPTIONAL_AXES, op
from fusewright.ir.graph.ops.traits import (
    CHOOSERS,
    UPDATES,
)
from fusewright.ir.graph.shapes import Shape


def _check_indexing(x: Shape, indices: Shape, vector_axis: int, **named: Axes) -> tuple[list[int], list[int]]:
    """The sizes of the indices' batch axes, and the axes of `x` that a window keeps.

    `named` holds five attributes, in the order in which they are unpacked here.
    """
    window_name, dropped_name, map_name, batching_name, paired_name = named
    window, dropped, index_map, batching, paired = named.values()
    if not indices.dtype.is_integer:
        raise Error(f"needs integer indices, but got {indices}")
    if not 0 <= vector_axis <= indices.rank:
        raise Error(f"has index_vector_dim={vector_axis}, which is out of range for {indices}")
    length = indices.dims[vector_axis] if vector_axis < indices.rank else 1
    if len(index_map) != length:
        raise Error(f"has {map_name}={braces(index_map)}, but each index vector in {indices} has {length} entries")
    for name in (dropped_name, map_name):
        check_axes(name, named[name], x)
        check_axes(f"{name} with {batching_name}", named[name] + batching, x)
    check_axes(paired_name, paired, indices)
    if vector_axis in paired or [x.dims[axis] for axis in batching] != [indices.dims[axis] for axis in paired]:
        raise Error(
            f"needs {batching_name}={braces(batching)} of {x} to match {paired_name}={braces(paired)} of {indices}"
        )
    batch = [size for axis, size in enumerate(indices.dims) if axis != vector_axis]
    kept = [axis for axis in range(x.rank) if axis not in dropped and axis not in batching]
    if len(window) != len(kept):
        raise Error(f"keeps {len(kept)} axes of {x} after {dropped_name}, but has {window_name}={braces(window)}")
    if list(window) != sorted(set(window)) or not all(0 <= axis < len(batch) + len(kept) for axis in window):
        raise Error(f"needs {window_name}={braces(window)} to ascend, and to stay below {len(batch) + len(kept)}")
    return batch, kept


@op(
    "gather",
    CHOOSERS,
    offset_dims=AXES,
    collapsed_slice_dims=AXES,
    start_index_map=AXES,
    operand_batching_dims=OPTIONAL_AXES,
    start_indices_batching_dims=OPTIONAL_AXES,
    index_vector_dim=INTEGER,
    slice_sizes=AXES,
    indices_are_sorted=FLAG,
)
def gather_shape(
    x: Shape,
    indices: Shape,
    *,
    offset_dims: Axes,
    collapsed_slice_dims: Axes,
    start_index_map: Axes,
    operand_batching_dims: Axes,
    start_indices_batching_dims: Axes,
    index_vector_dim: int,
    slice_sizes: Axes,
    indices_are_sorted: bool,
) -> Shape:
    dims, kept = _check_indexing(
        x,
        indices,
        index_vector_dim,
        offset_dims=offset_dims,
        collapsed_slice_dims=collapsed_slice_dims,
        start_index_map=start_index_map,
        operand_batching_dims=operand_batching_dims,
        start_indices_batching_dims=start_indices_batching_dims,
    )
    check_per_axis("slice_sizes", slice_sizes, x)
    for axis, size in enumerate(slice_sizes):
        if not 0 <= size <= x.dims[axis]:
            raise Error(f"cannot fit slice_sizes={braces(slice_sizes)} in {x}")
        if size > 1 and axis not in kept:
            raise Error(f"drops axis {axis} of {x}, so its entry in slice_sizes must be 1, but is {size}")
    for position, axis in zip(offset_dims, kept):
        dims.insert(position, slice_sizes[axis])
    return Shape(x.dtype, dims)


@op(
    "scatter",
    UPDATES,
    update_window_dims=AXES,
    inserted_window_dims=AXES,
    scatter_dims_to_operand_dims=AXES,
    input_batching_dims=OPTIONAL_AXES,
    scatter_indices_batching_dims=OPTIONAL_AXES,
    index_vector_dim=INTEGER,
    indices_are_sorted=FLAG,
    unique_indices=FLAG,
    to_apply=COMPUTATION,
)
def scatter_shape(*operands: Shape, index_vector_dim: int, **attrs: Any) -> Shape:
    count = len(operands) // 2
    if not count or len(operands) % 2 == 0:
        raise Error(f"takes arrays, their indices and an update for each array, but has {len(operands)} operands")
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    check_same_dims(inputs)
    check_same_dims(updates)
    for x, update in zip(inputs, updates):
        check_same_type(x, update)
    x, update, window = inputs[0], updates[0], attrs["update_window_dims"]
    batch, kept = _check_indexing(
        x,
        indices,
        index_vector_dim,
        update_window_dims=window,
        inserted_window_dims=attrs["inserted_window_dims"],
        scatter_dims_to_operand_dims=attrs["scatter_dims_to_operand_dims"],
        input_batching_dims=attrs["input_batching_dims"],
        scatter_indices_batching_dims=attrs["scatter_indices_batching_dims"],
    )
    if update.rank != len(batch) + len(kept) or batch != [
        size for axis, size in enumerate(update.dims) if axis not in window
    ]:
        raise Error(f"needs one window in the updates {update} for each index vector in {indices}")
    if any(update.dims[position] > x.dims[axis] for position, axis in zip(window, kept)):
        raise Error(f"cannot fit the windows of the updates {update} in {x}")
    check_combiner(attrs["to_apply"], inputs)
    return one_or_tuple(inputs)
