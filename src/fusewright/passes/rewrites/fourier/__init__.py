"""Cuts Fourier transforms into those that lowering takes: along the last axis of a batch, and fit for a block."""

from __future__ import annotations

import math

import numpy as np

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.tensors import Tensor
from fusewright.ir.kernel.library.butterflies import turns
from fusewright.passes.cost import fourier as cost
from fusewright.passes.rewrites.fourier.bluestein import transform_by_convolution
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule


@rule("fft")
def transform_axis_by_axis(graph: Graph, fft: Instruction) -> Tree | None:
    x, kind, lengths = Tensor(graph, fft.operands[0]), fft.attrs["fft_type"], fft.attrs["fft_length"]
    if len(lengths) == 1 and x.rank > 1 and (x.rank == 2 or x.dims[-2] >= cost.FEW_ABREAST):
        return None
    axes = list(enumerate(lengths, x.rank - len(lengths)))
    for axis, length in axes if kind == "IRFFT" else reversed(axes):
        x = _along(x, axis, kind if axis == x.rank - 1 else kind.replace("R", ""), length)
    return x.node


@rule("fft")
def split_long_transform(graph: Graph, fft: Instruction) -> Tree | None:
    """As a matrix: transforms down its columns, twiddles, and transforms along its rows."""
    x, kind, (length,) = Tensor(graph, fft.operands[0]), fft.attrs["fft_type"], fft.attrs["fft_length"]
    count, itemsize = math.prod(x.dims[:-1]), x.dtype.real.itemsize
    rows = cost.first_factor(graph.target, length, count, itemsize)
    if rows == length and not cost.wants_a_twin(graph.target, length, count):
        return None
    x = x.reshape(count, -1)
    if rows == length:
        found = _transform(x.reshape(-1).spread((2, x.dims[1]), [1]), kind, length).slice(0, 0, 1)
    elif rows is None:
        found = transform_by_convolution(graph, x, kind, length)
    elif kind == "IRFFT":
        columns = _transform(_first_columns(x, rows, length).transposed_matrices(), "IFFT", length // rows)
        found = _along(_twiddled(columns, 1, length), 1, kind, rows)
    else:
        columns = _twiddled(_along(x.reshape(count, rows, -1), 1, kind, rows), 1 if kind == "IFFT" else -1, length)
        found = _transform(columns, kind.replace("R", ""), length // rows).transposed_matrices()
        found = _first_half(found, rows) if kind == "RFFT" else found
    return found.reshape(*fft.shape.dims).node


def _transform(x: Tensor, kind: str, length: int) -> Tensor:
    return x.apply("fft", fft_type=kind, fft_length=(length,))


def _along(x: Tensor, axis: int, kind: str, length: int) -> Tensor:
    before, after = x.dims[:axis], x.dims[axis + 1 :]
    if math.prod(after) == 1:
        found = _transform(x.reshape(-1, x.dims[axis]), kind, length)
    else:
        columns = x.reshape(math.prod(before), x.dims[axis], -1).transposed_matrices()
        found = _transform(columns, kind, length).transposed_matrices()
    return found.reshape(*before, -1, *after)


def _twiddled(x: Tensor, sign: int, length: int) -> Tensor:
    count, rows, columns = x.dims

    def table(numbers: np.ndarray) -> Tensor:
        return x.like(turns(sign * np.outer(numbers, np.arange(columns)), length))

    if cost.stores_whole_table(length, count):
        return x * table(np.arange(rows))
    side = math.isqrt(rows - 1) + 1
    for axis, step in enumerate((side, 1)):
        factors = table(np.arange(side) * step).spread((side, side, columns), (axis, 2))
        x = x * factors.reshape(-1, columns).slice(0, 0, rows)
    return x


def _first_half(x: Tensor, width: int) -> Tensor:
    """Of a real signal's spectrum, from the first columns of that as a matrix of this width. The rest mirror them."""
    count, rows, _ = x.dims
    mirrored = x.slice(2, 1, (width + 1) // 2).reverse(1).reverse(2).conjugate()
    first, second = (each.slice(1, 0, rows // 2 + 1) for each in (x, mirrored))
    whole, end = first.join(2, second).reshape(count, -1), rows // 2 * width
    # With two readers the rows are stored, and are not picked out element by element in a loop that knows no rows.
    return whole.slice(1, 0, end).join(1, whole.slice(1, end, rows * width // 2 + 1))


def _first_columns(x: Tensor, width: int, length: int) -> Tensor:
    """The opposite of `_first_half`."""
    whole = x.join(1, x.slice(1, 1, (length + 1) // 2).reverse(1).conjugate())
    return whole.reshape(x.dims[0], -1, width).slice(2, 0, width // 2 + 1)
