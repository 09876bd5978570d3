"""Transforms of any length. j k = (j^2 + k^2 - (k - j)^2) / 2 makes one a convolution, which may be padded (Bluestein).

Padded, it would take several times the signal's memory. So a loop takes every fourth frequency at a time: it turns
the signal so as to shift those to multiples of four, folds it to a quarter of the length, and convolves that.
Positions are centred on zero and frequencies are half odd, which makes the kernel's spectrum its own mirror image.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fusewright.ir.graph.dtypes import C64, C128, F32
from fusewright.ir.graph.tensors import Tensor, constant, index_type, iota
from fusewright.passes.cost import rewrites as cost
from fusewright.passes.rewrites.fourier.stockham import transform, turns
from fusewright.passes.rewrites.graph import Graph
from fusewright.passes.rewrites.repetition import repeat

_TRIPS = 4


class _Span(NamedTuple):
    """Positions that lie in one period of the folded signal. They are handled as whole rows of `width`."""

    positions: range
    width: int

    @property
    def rows(self) -> range:
        return range(self.positions.start // self.width, -(-self.positions.stop // self.width))

    @property
    def margins(self) -> tuple[int, int]:
        return self.positions.start % self.width, -self.positions.stop % self.width


def transform_by_convolution(
    graph: Graph, x: Tensor, length: int, sign: int, scale: float, kept: int, parts: int
) -> Tensor:
    """As `transform`."""
    outer, _, given, inner = x.dims
    back = (length - min(given, kept)) // 2  # a whole period may start anywhere, and so starts this far back
    sources, targets = (range(-back, length - back) if count == length else range(count) for count in (given, kept))
    reach = max(targets[-1] - sources[0], sources[-1] - targets[0])
    size = cost.fft_length(reach // 2 + 1)
    width = math.gcd(size // 2, 1 << size.bit_length() // 2)
    height, period = size // width, 2 * _TRIPS * size
    dtype = C64 if x.dtype is F32 else C128
    spectrum = constant(graph, dtype, _half_spectrum(reach, size, sign, length) * scale)
    farthest = max(abs(end) for positions in (sources, targets) for end in (positions.start, positions.stop))
    chirps = constant(graph, dtype, _chirp(np.arange(farthest + width), sign, length))

    def twist(trip: Tensor, positions: np.ndarray, direction: int) -> Tensor:
        table = turns(direction * np.outer(2 * np.arange(_TRIPS) + 1, positions), period)
        return constant(graph, dtype, table).at(0, trip)

    def chirp(trip: Tensor, span: _Span) -> Tensor:
        first, count = span.rows.start * width, len(span.rows) * width
        if first >= 0:
            return _window(trip, chirps, 0, first, count).reshape(-1, width, 1)
        return _window(trip, chirps, 0, 1 - first - count, count).reverse(0).reshape(-1, width, 1)

    def folded(trip: Tensor, span: _Span) -> Tensor:
        first, count = span.positions.start % length, len(span.positions)
        pieces = [_window(trip, x.slice(1, n, n + 1), 2, first, count) for n in range(x.dims[1])]
        if parts == 1:  # two frequencies have no conjugate to double them
            position = iota(graph, index_type(2 * length), pieces[0].dims, 2) + first
            pieces = [each * (position * 2 % length).equal(0).select(x.like(1), 2) for each in pieces]
        real, *imag = (each.pad(2, *span.margins).reshape(outer, -1, width, inner) for each in pieces)
        by_row = twist(trip, np.asarray(span.rows) * width, -1).reshape(-1, 1, 1)
        if imag:
            turned = real.op("complex", *imag) * by_row
        else:
            turned = (real * by_row.op("real")).op("complex", real * by_row.op("imag"))
        above = span.rows.start % height
        return (turned * chirp(trip, span)).pad(1, above, height - above - len(span.rows))

    def unfolded(trip: Tensor, found: Tensor, span: _Span) -> Tensor:
        rows = found.slice(1, span.rows.start % height, span.rows.start % height + len(span.rows))
        whole = rows * twist(trip, np.asarray(span.rows) * width, 1).reshape(-1, 1, 1) * chirp(trip, span)
        return whole if parts == 2 else whole.op("real")

    def transformed(z: Tensor, direction: int) -> Tensor:
        planes = transform(_planes(z.reshape(outer, size, inner), 2), size, direction, 1, size, 2)
        return planes.slice(1, 0, 1).op("complex", planes.slice(1, 1, 2)).reshape(outer, height, width, inner)

    def step(trip: Tensor, *totals: Tensor) -> list[Tensor]:
        first, *rest = (folded(trip, span) for span in _spans(sources, size, width))
        signal = sum(rest, first) * twist(trip, np.arange(width), -1).reshape(-1, 1)
        factors = spectrum.at(0, trip).join(0, spectrum.at(0, _TRIPS - 1 - trip).reverse(0)).reshape(height, width, 1)
        found = transformed(transformed(signal, -1) * factors, 1) * twist(trip, np.arange(width), 1).reshape(-1, 1)
        return [total + unfolded(trip, found, span) for total, span in zip(totals, spans)]

    spans = sorted(_spans(targets, size, width), key=lambda span: span.positions.start % length)
    zero = constant(graph, dtype if parts == 2 else x.dtype, 0)
    totals = repeat(graph, _TRIPS, [zero.spread([outer, len(span.rows), width, inner]) for span in spans], step)
    first, *rest = (
        total.reshape(outer, -1, inner).pad(1, *(-margin for margin in span.margins))
        for total, span in zip(totals, spans)
    )
    return _planes(first.join(1, *rest), parts)


def _window(trip: Tensor, x: Tensor, axis: int, start: int, count: int) -> Tensor:
    """A slice that seems to depend on the trip, so that it is read in place and no copy is made before the loop."""
    return x.window(axis, trip.convert(index_type(x.dims[axis])) * 0 + start, count)


def _spans(positions: range, size: int, width: int) -> list[_Span]:
    starts = range(positions.start // size * size, positions.stop, size)
    return [_Span(range(max(start, positions.start), min(start + size, positions.stop)), width) for start in starts]


def _planes(z: Tensor, parts: int) -> Tensor:
    first, *rest = (z.op(part).reshape(z.dims[0], 1, *z.dims[1:]) for part in ("real", "imag")[:parts])
    return first.join(1, *rest)


def _chirp(positions: np.ndarray, sign: int, length: int) -> np.ndarray:
    return turns(sign * (positions**2 % (2 * length)), 2 * length)


def _half_spectrum(reach: int, size: int, sign: int, length: int) -> np.ndarray:
    """For each trip, the first half of the kernel's frequencies. The rest are those of the opposite trip, reversed."""
    distances, padded = np.arange(-reach, reach + 1), _TRIPS * size
    kernel = np.zeros(padded, np.complex128)
    kernel[distances] = _chirp(distances, -sign, length) * turns(-distances, 2 * padded)
    return np.fft.fft(kernel)[: padded // 2].reshape(-1, _TRIPS).T / padded
