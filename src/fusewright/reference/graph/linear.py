"""Rules of products, solvers and transforms. All work in the widest type, and round once."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fusewright.ir.graph.attributes import PadDim
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.linear import ragged_leading_axes, type_before_converting
from fusewright.reference.graph.movement import padded, positions, window_padding, window_slices
from fusewright.reference.graph.numbers import convert, flush, widen
from fusewright.reference.graph.rules import Machine, Value, rule

_TRANSFORMS: dict[str, Callable[..., np.ndarray]] = {
    "FFT": np.fft.fftn,
    "IFFT": np.fft.ifftn,
    "RFFT": np.fft.rfftn,
    "IRFFT": np.fft.irfftn,
}


def _wide_rule(opcode: str) -> Callable[[Callable[..., np.ndarray]], None]:
    """Register `function(instruction, *wide_operands)`, which is never asked for an empty result."""

    def register(function: Callable[..., np.ndarray]) -> None:
        @rule(opcode)
        def evaluate(machine: Machine, instruction: Instruction, *operands: np.ndarray) -> Value:
            shape = instruction.shape
            if not shape.size:
                return np.empty(shape.dims, shape.dtype.numpy)
            result = function(instruction, *[widen(flush(x, machine.ftz)) for x in operands])
            return flush(convert(result.reshape(shape.dims), shape.dtype), machine.ftz)

    return register


def _product_rule(opcode: str) -> Callable[[Callable[..., np.ndarray]], None]:
    """The factors take the kind in which the sum is made: predicates that give an integer are counted."""

    def register(function: Callable[..., np.ndarray]) -> None:
        @_wide_rule(opcode)
        def multiply(instruction: Instruction, lhs: np.ndarray, rhs: np.ndarray, *others: np.ndarray) -> np.ndarray:
            left, right = (x.shape.dtype for x in instruction.operands[:2])
            working = type_before_converting(left, right, instruction.shape.dtype)
            wide = widen(np.empty(0, working.numpy)).dtype
            factors = (x.astype(wide, copy=False) for x in (lhs, rhs))
            return convert(function(instruction, *factors, *others), working)

    return register


def _contract(attrs: Mapping[str, Any], lhs: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """A dot, as [batch, left operand's other axes, right operand's other axes]."""

    def as_rows(x: np.ndarray, side: str) -> np.ndarray:
        batch, contracting = attrs[f"{side}_batch_dims"], attrs[f"{side}_contracting_dims"]
        free = tuple(axis for axis in range(x.ndim) if axis not in batch + contracting)
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (batch, free, contracting)]
        return x.transpose(batch + free + contracting).reshape(sizes)

    return np.asarray(as_rows(lhs, "lhs") @ as_rows(rhs, "rhs").swapaxes(1, 2))


@_product_rule("dot")
def _dot(instruction: Instruction, lhs: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    return _contract(instruction.attrs, lhs, rhs)


@_product_rule("ragged-dot")
def _ragged_dot(instruction: Instruction, lhs: np.ndarray, rhs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    attrs = instruction.attrs
    (ragged,), batch, contracting = attrs["lhs_ragged_dims"], attrs["lhs_batch_dims"], attrs["lhs_contracting_dims"]
    if ragged in batch:
        return _contract(attrs, lhs, rhs)
    leading = ragged_leading_axes(lhs.ndim, ragged, batch, contracting) if sizes.ndim > 1 else ()
    ends = np.cumsum(sizes, axis=-1)[tuple(positions(lhs.shape, axis) for axis in leading)]
    groups = np.broadcast_to((positions(lhs.shape, ragged)[..., None] >= ends).sum(-1), lhs.shape)
    if ragged in contracting:
        paired = attrs["rhs_batch_dims"] + attrs["rhs_contracting_dims"]
        index = dict(zip(batch + contracting, (positions(rhs.shape, axis) for axis in paired)))
        rhs_groups = groups[tuple(index.get(axis, 0) for axis in range(lhs.ndim))]
        return np.stack(
            [
                _contract(attrs, np.where(groups == group, lhs, 0), np.where(rhs_groups == group, rhs, 0))
                for group in range(sizes.shape[-1])
            ]
        )
    result = np.zeros(instruction.shape.size, lhs.dtype)
    for group in range(sizes.shape[-1]):
        matrix = rhs.take([group], attrs["rhs_group_dims"][0])
        inside = _contract(attrs, groups == group, np.ones(matrix.shape, np.bool_))
        result = np.where(inside.ravel(), _contract(attrs, lhs, matrix).ravel(), result)
    return result


@_product_rule("convolution")
def _convolution(instruction: Instruction, lhs: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """The sum of a matrix product for each place in the window."""
    attrs, dims = instruction.attrs, instruction.shape.dims
    labels, window = attrs["dim_labels"], attrs["window"]
    groups = attrs["feature_group_count"] * attrs["batch_group_count"]
    batch, features = dims[labels.output_batch], dims[labels.output_feature] // groups
    counts = [dims[axis] for axis in labels.output_spatial]

    rhs = np.concatenate(list(rhs), labels.kernel_output) if attrs["in_panels"] else rhs
    kernel = rhs.transpose(*labels.kernel_spatial, labels.kernel_input, labels.kernel_output)
    kernel = np.flip(kernel, tuple(axis for axis, dim in enumerate(window) if dim.reversed))
    *sizes, depth, _ = kernel.shape
    kernel = kernel.reshape(*sizes, depth, groups, features).swapaxes(-2, -3)

    image = lhs.transpose(labels.input_batch, *labels.input_spatial, labels.input_feature)
    spatial = image.shape[1:-1]
    if attrs["batch_group_count"] > 1:
        image = image.reshape(groups, batch, *spatial, depth)
    else:
        image = np.moveaxis(image.reshape(batch, *spatial, groups, depth), -2, 0)
    image = padded(image, 0, [PadDim(0, 0), PadDim(0, 0), *window_padding(window), PadDim(0, 0)])

    rows = batch * math.prod(counts)
    total = np.zeros((groups, rows, features), image.dtype)
    for offset in np.ndindex(*sizes):
        patches = image[:, :, *window_slices(window, offset, counts)]
        total += patches.reshape(groups, rows, depth) @ kernel[offset]
    result = total.swapaxes(0, 1).reshape(batch, *counts, groups * features)
    return np.moveaxis(result, range(len(dims)), (labels.output_batch, *labels.output_spatial, labels.output_feature))


@_wide_rule("cholesky")
def _cholesky(instruction: Instruction, a: np.ndarray) -> np.ndarray:
    """The other triangle is zero, and a matrix that is not positive definite gives NaN throughout."""
    result = np.empty_like(a)
    for index in np.ndindex(a.shape[:-2]):
        try:
            result[index] = np.linalg.cholesky(a[index], upper=not instruction.attrs["lower"])
        except np.linalg.LinAlgError:
            result[index] = np.nan
    return np.where(np.isnan(result).any((-2, -1), keepdims=True), np.nan, result)


@_wide_rule("triangular-solve")
def _triangular_solve(instruction: Instruction, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    attrs = instruction.attrs
    lower = attrs["lower"]
    if attrs["transpose_a"] == "ADJOINT":
        a = a.conj()
    if (attrs["transpose_a"] != "NO_TRANSPOSE") == attrs["left_side"]:  # x a = b is a' x' = b'
        a, lower = a.swapaxes(-1, -2), not lower
    x = (b if attrs["left_side"] else b.swapaxes(-1, -2)).copy()
    for row in range(a.shape[-1])[:: 1 if lower else -1]:
        solved = slice(row) if lower else slice(row + 1, None)
        x[..., row, :] -= (a[..., row, None, solved] @ x[..., solved, :])[..., 0, :]
        if not attrs["unit_diagonal"]:
            x[..., row, :] /= a[..., row, row, None]
    return x if attrs["left_side"] else x.swapaxes(-1, -2)


@_wide_rule("fft")
def _fft(instruction: Instruction, x: np.ndarray) -> np.ndarray:
    lengths = instruction.attrs["fft_length"]
    return _TRANSFORMS[instruction.attrs["fft_type"]](x, lengths, range(-len(lengths), 0))
