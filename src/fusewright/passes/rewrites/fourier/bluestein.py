"""A transform whose length has a prime factor too large for a block, as a convolution through memory (Bluestein).

Padded, that would take several times the signal's memory. So each of a loop's n trips takes every nth frequency: it
turns the signal so as to shift those to multiples of n, folds it to an nth of the length, and convolves that. The
kernel is centred on zero and the frequencies are half odd, which makes its spectrum its own mirror image.
"""

from __future__ import annotations

import math

import numpy as np

from fusewright.ir.graph.dtypes import C64, C128, F32
from fusewright.ir.graph.tensors import Tensor, constant, index_type, iota
from fusewright.ir.kernel.library.butterflies import turns
from fusewright.passes.cost import fourier as cost
from fusewright.passes.rewrites.graph import Graph
from fusewright.passes.rewrites.repetition import repeat
from fusewright.runtime.memory import host_capacity

_TABLE_BYTES_PER_POINT = 256  # while the kernel's spectrum is being found, at worst


def transform_by_convolution(graph: Graph, x: Tensor, kind: str, length: int) -> Tensor:
    """With any shift s, 2 j k = j (j - 2 s) + (k + s)^2 - (k + s - j)^2. Signals lie as rows of `width`."""
    host_capacity().check(_TABLE_BYTES_PER_POINT * length, f"compiling fft '{graph.origin.name}'", graph.origin.place)
    (count, given), kept = x.dims, length // 2 + 1 if kind == "RFFT" else length
    sign, dtype = 1 if kind.startswith("I") else -1, C64 if x.dtype.real is F32 else C128
    trips = 16 if count == 1 and "R" in kind else 4  # the tables weigh most beside one real signal
    width = 1 << max(1, length.bit_length() // 2 - 1)
    shift = (given - kept) // (2 * width) * width
    reach = max(kept + shift, given - shift)
    height = cost.close_length(-(-2 * reach // (trips * width)))
    size, source_rows, result_rows = height * width, -(-given // (height * width)) * height, -(-kept // width)
    spectrum = constant(graph, dtype, _half_spectrum(reach, trips, size, sign, length) / (length if sign > 0 else 1))

    def twist(positions: np.ndarray, direction: int) -> np.ndarray:
        return turns(direction * np.outer(2 * np.arange(trips) + 1, positions), 2 * trips * size)

    def chirped(trip: Tensor, z: Tensor, first: int, offset: int, direction: int) -> Tensor:
        """Times the chirp of p (p + offset), for each position p from `first` on, and the twist of its row."""
        rows, columns = z.dims[1], np.arange(width)
        starts, side = first + np.arange(rows) * width, math.isqrt(rows - 1) + 1
        by_row = twist(starts, direction) * _chirp(starts * (starts + offset), sign, length)
        z = z * z.like(by_row).at(0, trip).reshape(rows, 1)
        steps = 2 * width * np.arange(side)[:, None]  # a table for each digit of the row's number
        for axis, factors in enumerate((steps * side, steps + columns + 2 * first + offset)):
            table = z.like(_chirp(factors * columns, sign, length))
            z = z * _in_loop(trip, table).spread((side, side, width), (axis, 2)).reshape(-1, width).slice(0, 0, rows)
        return z

    def transformed(z: Tensor) -> Tensor:
        return z.reshape(count, size).apply("fft", fft_type="FFT", fft_length=(size,))

    def step(trip: Tensor, total: Tensor) -> list[Tensor]:
        signal = _in_loop(trip, x).pad(1, 0, source_rows * width - given).convert(dtype)
        if kind == "IRFFT":  # two frequencies have no conjugate to double them, and no imaginary part
            is_alone = _in_loop(trip, iota(graph, index_type(4 * length), signal.dims, 1)) * 2
            is_alone = is_alone.equal(0) | is_alone.equal(length)
            signal = is_alone.select(signal.op("real").convert(dtype), signal + signal)
        signal = chirped(trip, signal.reshape(count, source_rows, width), 0, -2 * shift, -1)
        folded = signal.reshape(count, -1, height, width).reduce("add", 0, 1)
        folded = folded * folded.like(twist(np.arange(width), -1)).at(0, trip)
        gains = spectrum.at(0, trip).join(0, spectrum.at(0, trips - 1 - trip).reverse(0))
        found = transformed((transformed(folded) * gains).conjugate())  # the inverse, with the same tables
        found = found.conjugate().reshape(count, height, width)
        found = found * found.like(twist(np.arange(width), 1)).at(0, trip)
        periods = found.spread((count, result_rows // height + 2, height, width), (0, 2, 3)).reshape(count, -1, width)
        first = shift // width % height
        part = chirped(trip, periods.slice(1, first, first + result_rows), shift, 0, 1)
        return [total + (part.op("real") if kind == "IRFFT" else part)]

    zero = constant(graph, dtype.real if kind == "IRFFT" else dtype, 0)
    (total,) = repeat(graph, trips, [zero.spread((count, result_rows, width))], step)
    return total.reshape(count, -1).slice(1, 0, kept)


def _in_loop(trip: Tensor, x: Tensor) -> Tensor:
    """The same array, which seems to depend on the trip, so that nothing larger is made of it before the loop."""
    return (trip >= 0).select(x, 0)


def _chirp(squares: np.ndarray, sign: int, length: int) -> np.ndarray:
    return turns(sign * (squares % (2 * length)), 2 * length)


def _half_spectrum(reach: int, trips: int, size: int, sign: int, length: int) -> np.ndarray:
    """For each trip, the first half of the kernel's frequencies. The rest are those of the opposite trip, reversed."""
    distances, padded = np.arange(1 - reach, reach), trips * size
    kernel = np.zeros(padded, np.complex128)
    kernel[distances] = _chirp(distances**2, -sign, length) * turns(-distances, 2 * padded)
    return np.fft.fft(kernel)[: padded // 2].reshape(-1, trips).T / padded
