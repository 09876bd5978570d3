"""Fourier transforms as a few small dots with twiddles between them: O(n log n) for any length.

Inside, complex numbers are planes of real ones, [outer, part, length, inner], so that each step is a real matrix
product with a contiguous side. A real array has only part 0. Tables are found in f64 and rounded once.
"""

from __future__ import annotations

import math

import numpy as np

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.tensors import Tensor
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule
from fusewright.runtime.memory import check_fits

_RADIX = 8
_LARGEST_PRIME = 127  # beyond it, Bluestein's three transforms take less than a step of that radix
_WIDE = 16  # elements that a step should find side by side
_TABLE_BYTES_PER_POINT = 512  # while the tables are being made, at worst


@rule("fft")
def transform_by_dots(graph: Graph, fft: Instruction) -> Tree | None:
    kind, lengths = fft.attrs["fft_type"], fft.attrs["fft_length"]
    check_fits(_TABLE_BYTES_PER_POINT * max(lengths), f"compiling fft '{fft.name}'", fft.place)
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
        if is_last and kind == "IRFFT":
            planes = _double_interior(planes, length).pad(2, 0, length - planes.dims[2])
        kept = length // 2 + 1 if is_last and kind == "RFFT" else length
        sign, scale = (1, 1 / length) if kind.startswith("I") else (-1, 1)
        planes = _transform(planes, sign, scale, kept, parts=1 if is_last and kind == "IRFFT" else 2)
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
    most = min(count, -(-_WIDE // inner))
    return most if most * inner >= _WIDE // 4 else 1


def _double_interior(half: Tensor, length: int) -> Tensor:
    """A frequency and its missing conjugate add up to twice the real part of either."""
    frequencies = np.arange(half.dims[2])
    return half * half.like(np.where(2 * frequencies % length, 2, 1)[:, None])


def _transform(x: Tensor, sign: int, scale: float, kept: int, parts: int) -> Tensor:
    """The first `kept` frequencies, by Stockham's steps, which leave them in order."""
    outer, _, length, inner = x.dims
    radices = _radices(length)
    if radices is None:
        return _by_convolution(x, sign, scale, kept).slice(1, 0, parts)
    for radix in radices[:-1]:
        rest = x.dims[2] // radix
        mixed = _mix(x, _roots(sign, radix, radix, radix), 2).reshape(outer, 2, radix, rest, -1)
        x = _rotate(mixed, _roots(sign, radix, rest, radix * rest)[..., None]).move(3, 2).reshape(outer, 2, rest, -1)
    radix = radices[-1]
    rows = -(-kept // (length // radix))
    mixed = _mix(x, _roots(sign, rows, radix, radix) * scale, parts)
    return mixed.reshape(outer, parts, -1, inner).slice(2, 0, kept)


def _by_convolution(x: Tensor, sign: int, scale: float, kept: int) -> Tensor:
    """Bluestein: j k = (j^2 + k^2 - (k - j)^2) / 2 makes a transform a convolution, which may have any length."""
    length = x.dims[2]
    padded = min(odd << ((length + kept - 2) // odd).bit_length() for odd in (1, 3, 5))
    chirp = _turns(sign * (np.arange(length) ** 2 % (2 * length)), 2 * length)
    kernel = np.zeros(padded, np.complex128)
    kernel[:kept], kernel[1 - length :] = chirp[:kept].conj(), chirp[:0:-1].conj()
    x = _rotate(x.pad(1, 0, 2 - x.dims[1]), chirp[:, None]).pad(2, 0, padded - length)
    spectrum = _rotate(_transform(x, -1, 1, padded, 2), np.fft.fft(kernel)[:, None] / padded)
    return _rotate(_transform(spectrum, 1, 1, kept, 2), chirp[:kept, None] * scale)


def _radices(length: int) -> list[int] | None:
    """Factors of about equal size, or None if there is a large prime among them."""
    primes, rest = [], length
    for prime in range(2, _LARGEST_PRIME + 1):
        while rest % prime == 0:
            primes.append(prime)
            rest //= prime
    if rest > 1:
        return None
    radices = [1] * max(1, math.ceil(math.log(length / 2, _RADIX)))
    for prime in reversed(primes):
        radices[radices.index(min(radices))] *= prime
    return sorted(radix for radix in radices if radix > 1) or [1]


def _roots(sign: int, rows: int, columns: int, period: int) -> np.ndarray:
    return _turns(sign * np.outer(np.arange(rows), np.arange(columns)), period)


def _turns(steps: np.ndarray, period: int) -> np.ndarray:
    """exp(2 pi i steps / period). Whole quarter turns are taken out first, and so are exact."""
    quarters = (8 * steps + period) // (2 * period)
    small = np.exp(0.5j * np.pi * ((4 * steps - quarters * period) / period))
    return np.asarray(small * np.array([1, 1j, -1, -1j])[quarters % 4])


def _mix(x: Tensor, matrix: np.ndarray, parts: int) -> Tensor:
    """The first `parts` of a complex matrix times planes, whose length is taken as [column, rest]."""
    (rows, columns), (outer, given) = matrix.shape, x.dims[:2]
    real = np.block([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])[: parts * rows, : given * columns]
    return x.like(real).spread((outer, *real.shape), (1, 2)).dot(x.reshape(outer, given * columns, -1), 2, 1, batch=1)


def _rotate(x: Tensor, factors: np.ndarray) -> Tensor:
    """Planes times complex constants."""
    return x * x.like(factors.real) + x.reverse(1) * x.like(np.stack([-factors.imag, factors.imag]))
