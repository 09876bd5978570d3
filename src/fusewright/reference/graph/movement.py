"""Rules of the ops that make arrays or move their elements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from fusewright.ir.graph.attributes import PadDim, WindowDim
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.shapes import Shape
from fusewright.reference.graph.numbers import bits_of, convert, dtype_of
from fusewright.reference.graph.rules import Machine, Value, rule


@rule("constant")
def constant(machine: Machine, instruction: Instruction) -> Value:
    return instruction.attrs["value"]


@rule("iota")
def iota(machine: Machine, instruction: Instruction) -> Value:
    shape, axis = instruction.shape, instruction.attrs["iota_dimension"]
    if not shape.size:
        return np.empty(shape.dims, shape.dtype.numpy)
    return np.broadcast_to(convert(positions(shape.dims, axis), shape.dtype), shape.dims)


def positions(dims: Sequence[int], axis: int) -> np.ndarray:
    """0, 1, 2 and so on along one axis, in an array that broadcasts to `dims`."""
    return np.arange(dims[axis]).reshape([size if other == axis else 1 for other, size in enumerate(dims)])


@rule("broadcast")
def broadcast(machine: Machine, instruction: Instruction, x: np.ndarray) -> Value:
    dims, targets = instruction.shape.dims, instruction.attrs["dimensions"]
    ordered = x.transpose(sorted(range(x.ndim), key=targets.__getitem__))
    return np.broadcast_to(ordered.reshape([size if axis in targets else 1 for axis, size in enumerate(dims)]), dims)


@rule("reshape")
def reshape(machine: Machine, instruction: Instruction, x: np.ndarray) -> Value:
    return x.reshape(instruction.shape.dims)


@rule("bitcast")
def bitcast(machine: Machine, instruction: Instruction, x: np.ndarray) -> Value:
    shape = instruction.shape
    return from_memory(x.transpose(instruction.operands[0].shape.layout[::-1]).ravel().view(shape.dtype.numpy), shape)


def from_memory(memory: np.ndarray, shape: Shape) -> np.ndarray:
    """The array whose elements lie in this order under the shape's layout."""
    major_to_minor = shape.layout[::-1]
    return memory.reshape([shape.dims[axis] for axis in major_to_minor]).transpose(np.argsort(major_to_minor))


@rule("bitcast-convert")
def bitcast_convert(machine: Machine, instruction: Instruction, x: np.ndarray) -> Value:
    old, new = dtype_of(x), instruction.shape.dtype
    if old.is_complex and old is not new:
        return x.ravel().view(new.numpy).reshape(instruction.shape.dims)
    if old.bits == new.bits:
        return x if old is new else bits_of(x).view(new.numpy)
    bits: np.ndarray = bits_of(x).astype(np.uint64)
    shifts = np.arange(0, max(old.bits, new.bits), min(old.bits, new.bits), dtype=np.uint64)  # least significant first
    if old.bits > new.bits:
        bits = bits[..., None] >> shifts & (1 << new.bits) - 1
    else:
        bits = np.bitwise_or.reduce(bits << shifts, axis=-1)
    return bits.astype(f"u{new.itemsize}").view(new.numpy)


@rule("transpose")
def transpose(machine: Machine, instruction: Instruction, x: np.ndarray) -> Value:
    return x.transpose(instruction.attrs["dimensions"])


@rule("reverse")
def reverse(machine: Machine, instruction: Instruction, x: np.ndarray) -> Value:
    return np.flip(x, instruction.attrs["dimensions"])


@rule("slice")
def take_slice(machine: Machine, instruction: Instruction, x: np.ndarray) -> Value:
    return x[tuple(slice(*dim) for dim in instruction.attrs["slice"])]


@rule("concatenate")
def concatenate(machine: Machine, instruction: Instruction, *arrays: np.ndarray) -> Value:
    return np.concatenate(arrays, instruction.attrs["dimensions"][0])


@rule("pad")
def pad(machine: Machine, instruction: Instruction, x: np.ndarray, value: np.ndarray) -> Value:
    return padded(x, value, instruction.attrs["padding"])


def padded(x: np.ndarray, value: np.ndarray | int, padding: Iterable[PadDim]) -> np.ndarray:
    dims, sources, targets = [], [], []
    for size, (low, high, interior) in zip(x.shape, padding):
        step = interior + 1
        dims.append(max(0, low + size + max(size - 1, 0) * interior + high))
        first = max(0, -(low // step))  # negative padding cuts elements off
        count = max(0, min(size, -((low - dims[-1]) // step)) - first)
        sources.append(slice(first, first + count))
        targets.append(slice(low + first * step, low + (first + count) * step, step))
    result = np.full(dims, value, x.dtype)
    result[tuple(targets)] = x[tuple(sources)]
    return result


def window_padding(window: Iterable[WindowDim]) -> list[PadDim]:
    return [PadDim(dim.low, dim.high, dim.base_dilation - 1) for dim in window]


def window_slices(window: Sequence[WindowDim], offset: Sequence[int], counts: Sequence[int]) -> tuple[slice, ...]:
    """In a padded array, the element at `offset` of each window."""
    return tuple(
        slice(at * dim.window_dilation, at * dim.window_dilation + count * dim.stride, dim.stride)
        for dim, at, count in zip(window, offset, counts)
    )


def _clamped_window(x: np.ndarray, starts: Sequence[np.ndarray], sizes: Sequence[int]) -> tuple[slice, ...]:
    clamped = [min(max(int(start), 0), whole - size) for start, whole, size in zip(starts, x.shape, sizes)]
    return tuple(slice(start, start + size) for start, size in zip(clamped, sizes))


@rule("dynamic-slice")
def dynamic_slice(machine: Machine, instruction: Instruction, x: np.ndarray, *starts: np.ndarray) -> Value:
    return x[_clamped_window(x, starts, instruction.shape.dims)]


@rule("dynamic-update-slice")
def dynamic_update_slice(
    machine: Machine, instruction: Instruction, x: np.ndarray, update: np.ndarray, *starts: np.ndarray
) -> Value:
    result = x.copy()
    result[_clamped_window(x, starts, update.shape)] = update
    return result
