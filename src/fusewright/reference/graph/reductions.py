"""Rules of reductions, windows and batch normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusewright.ir.graph.attributes import WindowDim
from fusewright.ir.graph.instructions import Instruction
from fusewright.reference.graph.combiners import Arrays, Combiner
from fusewright.reference.graph.gather_scatter import scatter_into
from fusewright.reference.graph.movement import padded, window_padding, window_slices
from fusewright.reference.graph.numbers import convert, flush, widen
from fusewright.reference.graph.rules import Machine, Value, rule
from fusewright.runtime.arguments import nest

# An unknown combiner takes this many elements one by one, from the left. More are grouped, as HLO allows, but
# never exchanged.
ONE_BY_ONE = 1024


def _take(arrays: Arrays, index: Any) -> list[np.ndarray]:
    return [x[index] for x in arrays]


def _start(combine: Combiner, initials: Arrays, dims: Sequence[int]) -> list[np.ndarray]:
    return [np.broadcast_to(initial, dims) for initial in combine.enter(initials)]


@rule("reduce")
def reduce(machine: Machine, instruction: Instruction, *operands: np.ndarray) -> Value:
    inputs, initials = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    combine = Combiner(machine, instruction.attrs["to_apply"])
    axes = sorted(instruction.attrs["dimensions"])
    dims = next(instruction.shape.leaves()).dims
    length = math.prod(inputs[0].shape[axis] for axis in axes)
    rows = combine.enter([np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*dims, length) for x in inputs])
    if combine.ufunc and length:
        row = np.ascontiguousarray(rows[0])  # NumPy sums in pairs along a contiguous axis
        rows = [combine.ufunc.reduce(row, axis=-1, dtype=row.dtype, keepdims=True, initial=None)]
    while (length := rows[0].shape[-1]) > ONE_BY_ONE:
        even = length - length % 2
        pairs = combine(_take(rows, np.s_[..., 0:even:2]), _take(rows, np.s_[..., 1:even:2]))
        rows = [np.concatenate([pair, row[..., even:]], axis=-1) for pair, row in zip(pairs, rows)]
    totals = _start(combine, initials, dims)
    for position in range(length):
        totals = combine(totals, _take(rows, np.s_[..., position]))
    return nest(instruction.shape, iter(combine.leave(totals)))


@rule("reduce-window")
def reduce_window(machine: Machine, instruction: Instruction, *operands: np.ndarray) -> Value:
    inputs, initials = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    combine = Combiner(machine, instruction.attrs["to_apply"])
    window = instruction.attrs["window"]
    dims = next(instruction.shape.leaves()).dims
    sizes = [dim.size for dim in window]
    totals = _start(combine, initials, dims)
    if 0 not in dims:
        arrays = combine.enter([padded(x, initial, window_padding(window)) for x, initial in zip(inputs, initials)])
        if combine.ufunc or math.prod(sizes) > ONE_BY_ONE:
            for axis in reversed(range(len(dims))):
                arrays = _slide(combine, arrays, axis, window[axis], dims[axis])
            totals = combine(totals, arrays)
        else:
            for offset in np.ndindex(*sizes):
                totals = combine(totals, _take(arrays, (*window_slices(window, offset, dims), ...)))
    return nest(instruction.shape, iter(combine.leave(totals)))


def _slide(combine: Combiner, arrays: Arrays, axis: int, dim: WindowDim, count: int) -> list[np.ndarray]:
    """Combine each window along one axis, in a pass for each bit of its size: a cumulative sum is not quadratic."""
    before = (slice(None),) * axis
    totals: list[np.ndarray] = []
    done = 0
    for bit in range(dim.size.bit_length()):
        run = 1 << bit  # each element of `arrays` stands for this many, from its own position on
        if dim.size & run:
            part = _take(arrays, before + window_slices([dim], [done], [count]))
            totals = combine(totals, part) if totals else part
            done += run
        if done < dim.size:
            gap = run * dim.window_dilation
            arrays = combine(_take(arrays, (*before, slice(-gap))), _take(arrays, (*before, slice(gap, None))))
    return totals


@rule("select-and-scatter")
def select_and_scatter(
    machine: Machine, instruction: Instruction, x: np.ndarray, source: np.ndarray, initial: np.ndarray
) -> Value:
    if not x.size or not source.size:
        return np.full(x.shape, initial)
    window, flat = instruction.attrs["window"], x.ravel()
    places = padded(np.arange(x.size).reshape(x.shape), -1, window_padding(window))
    chosen = np.full(source.size, -1)
    for offset in np.ndindex(*(dim.size for dim in window)):
        candidate = places[window_slices(window, offset, source.shape)].ravel()
        (keep,) = machine.map(instruction.attrs["select"], [flat[chosen], flat[candidate]])
        chosen = np.where((candidate < 0) | (keep & (chosen >= 0)), chosen, candidate)
    combine = Combiner(machine, instruction.attrs["scatter"])
    return scatter_into(combine, [np.full(x.shape, initial)], chosen, [source.ravel()])[0]


@rule("batch-norm-inference batch-norm-training batch-norm-grad")
def batch_norm(machine: Machine, instruction: Instruction, *operands: np.ndarray) -> Value:
    feature, epsilon = instruction.attrs["feature_index"], instruction.attrs["epsilon"]
    others = tuple(axis for axis in range(operands[0].ndim) if axis != feature)
    x, scale, *rest = (widen(flush(each, machine.ftz)) for each in operands)
    scale, *rest = (each if each.ndim == x.ndim else np.expand_dims(each, others) for each in (scale, *rest))
    count = math.prod(x.shape[axis] for axis in others)

    def total(values: np.ndarray) -> Any:
        return values.sum(others, keepdims=True)

    if instruction.opcode == "batch-norm-grad":
        mean, variance, gradient = rest
        deviation = np.sqrt(variance + epsilon)
        normal = (x - mean) / deviation
        of_scale, of_offset = total(gradient * normal), total(gradient)
        results = [scale / deviation * (gradient - (of_offset + normal * of_scale) / count), of_scale, of_offset]
    else:
        offset, *given = rest
        mean = given[0] if given else total(x) / count
        variance = given[1] if given else total((x - mean) ** 2) / count
        results = [(x - mean) / np.sqrt(variance + epsilon) * scale + offset, mean, variance]
    shapes = instruction.shape.leaves()
    leaves = (flush(convert(y, shape.dtype), machine.ftz).reshape(shape.dims) for y, shape in zip(results, shapes))
    return nest(instruction.shape, leaves)
