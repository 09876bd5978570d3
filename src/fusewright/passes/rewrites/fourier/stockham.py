"""Transforms of a length whose prime factors are all small."""

from __future__ import annotations

import math

import numpy as np

from fusewright.ir.graph.tensors import Tensor
from fusewright.passes.cost import rewrites as cost


def transform(x: Tensor, length: int, sign: int, scale: float, kept: int, parts: int) -> Tensor:
    """The first `kept` frequencies. With one part in the result, `x` is the first half of a real signal's spectrum.

    Of the frequencies k and length - k of a real signal, one is the other's conjugate. So only those are computed,
    or read, whose lowest digit is in the first half of its range.
    """
    radices = find_radices(length)
    assert radices
    if parts == 2 and kept == length:
        return _steps(x, radices, sign, scale, radices[0], radices[-1], parts)
    radix = min(radices, key=lambda radix: (radix // 2 + 1) / radix)
    radices.remove(radix)
    half, (outer, _, _, inner) = radix // 2 + 1, x.dims
    if parts == 1:
        real, imag = x.slice(1, 0, 1), x.slice(1, 1, 2)
        ends = [each.slice(2, 1, length - x.dims[2] + 1).reverse(2) for each in (real, imag)]
        wholes = real.join(2, ends[0]), imag.join(2, -ends[1])
        real, imag = (each.reshape(outer, 1, -1, radix, inner).slice(3, 0, half) for each in wholes)
        radices.append(radix)
        return _steps(real.join(1, imag).reshape(outer, 2, -1, inner), radices, sign, scale, radices[0], half, parts)
    found = _steps(x, [radix, *radices], sign, scale, half, [radix, *radices][-1], 2).reshape(outer, 2, -1, half, inner)
    mirrored = _conjugate(found.slice(3, 1, radix - half + 1).reverse(2).reverse(3))
    first, second = (each.slice(2, 0, -(-kept // radix)) for each in (found, mirrored))
    return first.join(3, second).reshape(outer, 2, -1, inner).slice(2, 0, kept)


def _stored(x: Tensor) -> Tensor:
    """The same planes, written by a pass of their own and not picked out again and again by the next step."""
    return x.slice(1, 0, 1).join(1, x.slice(1, 1, 2))


def _conjugate(x: Tensor) -> Tensor:
    return x * x.like([1, -1]).reshape(2, *[1] * (x.rank - 2))


def _steps(x: Tensor, radices: list[int], sign: int, scale: float, rows: int, columns: int, parts: int) -> Tensor:
    """Stockham's steps, which leave the frequencies in order. The first has so many `rows` and the last `columns`.

    A step's twiddles depend on its own digit of the frequency and on every later digit of the position, so the first
    table would be as large as the signal. Instead the first third of the steps leave out the last third of the digits,
    and a later step, whose own table is small, makes up for them.
    """
    outer, _, _, inner = x.dims
    length, third = math.prod(radices), len(radices) // 3 if len(radices) > 3 else 0
    tail = math.prod(radices[len(radices) - third :])
    owed = np.zeros(1, np.int64)  # the frequencies that the early steps have found, in their order
    rest, apart = length, 1  # so many frequencies found are kept apart, as transforms of their own
    for number, radix in enumerate(radices[:-1]):
        digits, weight, rest = np.arange(radix if number else rows), length // rest, rest // radix
        mixed = _mix(x, turns(sign * np.outer(digits, np.arange(radix)), radix), 2)
        if number < third:
            owed = np.add.outer(digits * weight, owed).ravel()
            steps = np.outer(digits * weight, np.arange(0, rest, tail))
            mixed, steps = mixed.reshape(outer * apart, 2, *steps.shape, -1), steps[..., None]
        else:
            positions = np.arange(rest).reshape(-1, radices[-1])[:, :columns].ravel()
            early = owed if rest == tail else owed[:1]
            steps = np.add.outer(digits * weight, early)[:, None, None, :, None] * positions[:, None, None, None]
            mixed = mixed.reshape(outer * apart, 2, len(digits), len(positions), -1, len(early), inner)
        later = rest // radices[-1] * columns
        turned = _rotate(mixed, turns(sign * steps, length)).reshape(outer, apart, 2, len(digits), later, -1)
        is_narrow = apart * len(digits) * turned.dims[-1] < cost.FFT_WIDTH
        if is_narrow and later >= cost.FFT_WIDTH * radices[number + 1] and number + 2 < len(radices) - third:
            apart *= len(digits)
            x = turned.move(3, 1).reshape(outer * apart, 2, later, -1)
        else:
            x = turned.transpose(0, 2, 4, 3, 1, 5).reshape(outer, 2, later, -1)
            x, apart = _stored(x) if apart > 1 else x, 1
    radix, digits = radices[-1], np.arange(columns)
    matrix = turns(sign * np.outer(np.arange(radix if radices[1:] else rows), digits), radix) * scale
    if parts == 1:  # a frequency and its missing conjugate add up to twice the real part of either
        matrix *= np.where(2 * digits % radix, 2, 1)
    return _mix(x, matrix, parts).reshape(outer, parts, -1, inner)


def find_radices(length: int) -> list[int] | None:
    """Factors of about equal size, or None if there is a large prime among them."""
    primes, rest = [], length
    for prime in range(2, cost.FFT_LARGEST_PRIME + 1):
        while rest % prime == 0:
            primes.append(prime)
            rest //= prime
    if rest > 1:
        return None
    radices = [1] * max(1, math.ceil(math.log(length / 2, cost.FFT_RADIX)))
    for prime in reversed(primes):
        radices[radices.index(min(radices))] *= prime
    return sorted(radix for radix in radices if radix > 1) or [1]


def turns(steps: np.ndarray, period: int) -> np.ndarray:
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
    return x * x.like(factors.real) - _conjugate(x.reverse(1)) * x.like(factors.imag)
