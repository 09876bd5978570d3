"""Rules of gather and scatter."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from fusewright.ir.graph.instructions import Instruction
from fusewright.reference.graph.combiners import Arrays, Combiner
from fusewright.reference.graph.movement import positions
from fusewright.reference.graph.numbers import widen
from fusewright.reference.graph.rules import Machine, Value, rule
from fusewright.runtime.arguments import nest


def _windows(
    dims: Sequence[int],
    sizes: Sequence[int],
    indices: np.ndarray,
    vector_axis: int,
    index_map: Sequence[int],
    batching: Sequence[int],
    paired: Sequence[int],
) -> tuple[np.ndarray, np.ndarray]:
    """The flat position of each element of each window, once it is clamped to fit, and whether it fitted anyway.

    The first has a row for each index vector, and the second an element.
    """
    vectors = np.moveaxis(widen(indices), vector_axis, 0) if vector_axis < indices.ndim else widen(indices)[None]
    batch = vectors.shape[1:]
    starts = dict(zip(index_map, vectors))
    starts |= {axis: positions(batch, other - (other > vector_axis)) for axis, other in zip(batching, paired)}
    corners, offsets, fits = np.zeros(batch, np.int64), np.zeros(sizes, np.int64), np.ones(batch, np.bool_)
    for axis, (whole, size) in enumerate(zip(dims, sizes)):
        start = starts.get(axis, np.int64(0))
        clamped = np.clip(start, 0, whole - size)
        fits = fits & (clamped == start)
        corners = corners * whole + clamped.astype(np.int64)
        offsets = offsets * whole + positions(sizes, axis)
    return corners.reshape(-1, 1) + offsets.ravel(), fits.ravel()


@rule("gather")
def gather(machine: Machine, instruction: Instruction, x: np.ndarray, indices: np.ndarray) -> Value:
    attrs, dims = instruction.attrs, instruction.shape.dims
    if 0 in dims or not x.size:
        return np.zeros(dims, x.dtype)
    places, _ = _windows(
        x.shape,
        [max(size, 1) for size in attrs["slice_sizes"]],
        indices,
        attrs["index_vector_dim"],
        attrs["start_index_map"],
        attrs["operand_batching_dims"],
        attrs["start_indices_batching_dims"],
    )
    window = attrs["offset_dims"]
    order = sorted(range(len(dims)), key=lambda axis: axis in window)
    return np.moveaxis(x.ravel()[places].reshape([dims[axis] for axis in order]), range(len(dims)), order)


@rule("scatter")
def scatter(machine: Machine, instruction: Instruction, *operands: np.ndarray) -> Value:
    """A window that is out of bounds in any part is dropped whole."""
    attrs, count = instruction.attrs, len(operands) // 2
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    if not inputs[0].size or not updates[0].size:
        return nest(instruction.shape, iter(inputs))
    window = attrs["update_window_dims"]
    dropped = attrs["inserted_window_dims"] + attrs["input_batching_dims"]
    window_sizes = (updates[0].shape[axis] for axis in window)
    places, fits = _windows(
        inputs[0].shape,
        [1 if axis in dropped else next(window_sizes) for axis in range(inputs[0].ndim)],
        indices,
        attrs["index_vector_dim"],
        attrs["scatter_dims_to_operand_dims"],
        attrs["input_batching_dims"],
        attrs["scatter_indices_batching_dims"],
    )
    places = np.where(fits[:, None], places, -1).ravel()
    flat = [np.moveaxis(update, window, range(-len(window), 0)).ravel() for update in updates]
    return nest(instruction.shape, iter(scatter_into(Combiner(machine, attrs["to_apply"]), inputs, places, flat)))


def scatter_into(combine: Combiner, inputs: Arrays, places: np.ndarray, updates: Arrays) -> list[np.ndarray]:
    """Combine each update, in order, into the element at its flat place. A negative place drops it."""
    order = np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]
    touched, firsts, slots = np.unique(places[order], return_index=True, return_inverse=True)
    results = [x.flatten() for x in inputs]
    totals = combine.enter([result[touched] for result in results])
    updates = combine.enter([update[order] for update in updates])
    if combine.ufunc:
        combine.ufunc.at(totals[0], slots, updates[0])
    else:  # in rounds: every place's first update, then its second
        rounds = np.arange(slots.size) - firsts[slots]
        by_round = np.argsort(rounds, kind="stable")
        for start, end in itertools.pairwise([0, *np.cumsum(np.bincount(rounds))]):
            now = by_round[start:end]
            combined = combine([total[slots[now]] for total in totals], [update[now] for update in updates])
            for total, values in zip(totals, combined):
                total[slots[now]] = values
    for result, total in zip(results, combine.leave(totals)):
        result[touched] = total
    return [result.reshape(inputs[0].shape) for result in results]
