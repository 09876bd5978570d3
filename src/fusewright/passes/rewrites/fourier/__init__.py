"""Fourier transforms as a few small dots with twiddles between them: O(n log n) for any length.

Inside, complex numbers are planes of real ones, [outer, part, length, inner], so that each step is a real matrix
product with a contiguous side. A real array has only part 0. Tables are found in f64 and rounded once.
"""

from __future__ import annotations

import math

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.tensors import Tensor
from fusewright.passes.cost import rewrites as cost
from fusewright.passes.rewrites.fourier.bluestein import transform_by_convolution
from fusewright.passes.rewrites.fourier.stockham import find_radices, transform
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule
from fusewright.runtime.memory import check_fits

_TABLE_BYTES_PER_POINT = 256  # while the tables of a convolution are being made, at worst


@rule("fft")
def transform_by_dots(graph: Graph, fft: Instruction) -> Tree | None:
    kind, lengths = fft.attrs["fft_type"], fft.attrs["fft_length"]
    awkward = max((length for length in lengths if find_radices(length) is None), default=0)
    check_fits(_TABLE_BYTES_PER_POINT * awkward, f"compiling fft '{fft.name}'", fft.place)
    x = Tensor(graph, fft.operands[0])
    parts = [x.op("real"), x.op("imag")] if x.dtype.is_complex else [x]
    axes = list(enumerate(lengths, x.rank - len(lengths)))
    for axis, length in axes if kind == "IRFFT" else reversed(axes):
        is_last = axis == x.rank - 1
        before, after = parts[0].dims[:axis], parts[0].dims[axis + 1 :]
        count, inner = math.prod(before), math.prod(after)
        abreast = _abreast(count, inner)
        first, *rest = (_interleaved(part.reshape(count, -1, inner), abreast) for part in parts)
        planes = first.join(1, *rest)
        kept = length // 2 + 1 if is_last and kind == "RFFT" else length
        sign, scale = (1, 1 / length) if kind.startswith("I") else (-1, 1)
        given = planes, length, sign, scale, kept, 1 if is_last and kind == "IRFFT" else 2
        planes = transform(*given) if find_radices(length) else transform_by_convolution(graph, *given)
        rows = [planes.slice(1, n, n + 1).reshape(-1, kept, abreast, inner).move(2, 1) for n in range(planes.dims[1])]
        parts = [part.reshape(-1, kept, inner).slice(0, 0, count).reshape(*before, kept, *after) for part in rows]
    return (parts[0] if kind == "IRFFT" else parts[0].op("complex", parts[1])).node


def _interleaved(x: Tensor, abreast: int) -> Tensor:
    """From [count, length, inner] to one plane, in which so many transforms lie side by side."""
    count, length, inner = x.dims
    blocks = x.pad(0, 0, -count % abreast).reshape(-1, abreast, length, inner)
    return blocks.move(1, 2).reshape(-1, 1, length, abreast * inner)


def _abreast(count: int, inner: int) -> int:
    """How many of `count` transforms to interleave, so that every step has a long contiguous side."""
    most = min(count, -(-cost.FFT_WIDTH // inner))
    if 4 * (-count % most) > count:  # filling the last block up would take too much memory
        most = -(-count // -(-count // most))
    return most if most * inner >= cost.FFT_WIDTH // 4 else 1
