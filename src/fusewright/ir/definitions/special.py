"""CHLO's special functions. Types narrower than f32 are computed in f32, and rounded once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from fusewright.ir.definitions.coefficients import FITS, Fit
from fusewright.ir.graph.dtypes import F32, F64, S32, unsigned
from fusewright.ir.graph.tensors import Tensor, changed_if, iota

_DIGAMMA_ROOT = Fraction("1.46163214496836234126265954232572132846819620400644635")
_DIRECT_TERMS = 9  # of zeta's sum, before Euler and Maclaurin's formula takes over


def widened(function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """One of these functions, on floats of any type."""
    dtype = operands[0].dtype
    return function(*(x.convert(F64 if dtype is F64 else F32) for x in operands)).convert(dtype)


def _horner(x: Tensor, coefficients: Sequence[Tensor | float]) -> Tensor:
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def _fit(name: str, x: Tensor) -> Fit:
    return FITS[name, x.dtype.name]


def _polynomial(name: str, x: Tensor) -> Tensor:
    fit = _fit(name, x)
    return _horner(x - fit.centre if fit.centre else x, fit.coefficients)


def erf_inv(x: Tensor) -> Tensor:
    """erf_inv(x) / x is smooth in w = -log(1 - x^2), and in the tails nearly linear in the root of w."""
    w = -((1 - x) * (x + 1)).op("log")
    root = w.op("sqrt")
    is_central = w < _fit("erf_inv_centre", x).end
    tail = _polynomial("erf_inv_tail", root)
    if x.dtype is F64:
        tail = (root < _fit("erf_inv_tail", x).end).select(tail, _polynomial("erf_inv_far_tail", root))
    return abs(x).equal(1).select(math.inf, is_central.select(_polynomial("erf_inv_centre", w), tail)) * x


def erfc(x: Tensor) -> Tensor:
    """(1 + 2z) exp(z^2) erfc(z) stays between 1 and 1.3, and is smooth in z / (z + 3)."""
    z = abs(x).op("minimum", 28 if x.dtype is F64 else 10.5)  # where the result has reached zero
    u = z / (z + 3)
    scaled = (u * _polynomial("erfc", u) + 1) / (z * 2 + 1)
    # The exponential magnifies the rounding of z^2, so that is found, from halves of z, and put right.
    bits = x.dtype.bits
    high = (z.bitcast(unsigned(bits)) & (1 << bits) - (1 << (27 if x.dtype is F64 else 12))).bitcast(x.dtype)
    square = z * z
    excess = (high * high - square) + (z - high) * (z + high)
    result = (scaled - scaled * excess) * (-square).op("exponential")
    return (x < 0).select(2 - result, result)


def bessel_i1e(x: Tensor) -> Tensor:
    z = abs(x)
    near = _polynomial("bessel_i1_near", z * z) * (-z).op("exponential") * x
    far = _polynomial("bessel_i1e_far", z.like(1) / z) / z.op("sqrt") * x.op("sign")
    return (z * z < _fit("bessel_i1_near", x).end).select(near, far)


def _sin_pi_over_pi(x: Tensor) -> Tensor:
    """For |x| up to a half."""
    return _polynomial("sinc", x * x) * x


def lgamma(x: Tensor) -> Tensor:
    """Stirling's series from 3 on, a polynomial times the two roots from 1, and a step up or a reflection below."""
    z = abs(x)
    log, inverse, is_small = z.op("log"), z.like(1) / z, z < 1
    from_one, from_two = is_small.select(z, z - 1), is_small.select(z - 1, z - 2)
    middle = from_one * from_two * _polynomial("lgamma_middle", from_two)
    correction = inverse * _polynomial("lgamma_far", inverse * inverse) + (math.log(2 * math.pi) - 1) / 2
    positive = (z < 3).select(middle + is_small.select(-log, 0), (z - 0.5) * (log - 1) + correction)
    fraction = abs(z - z.op("round-nearest-even"))
    reflected = -_sin_pi_over_pi(fraction).op("log") - is_small.select(middle, positive + log)
    return (x < 0).select((fraction > 0).select(reflected, math.inf), positive)


def digamma(x: Tensor) -> Tensor:
    """In the same pieces as lgamma. Like XLA's, it is NaN at its poles."""
    z = abs(x)
    inverse, is_small = z.like(1) / z, z < 1
    root_high = Fraction(float(np.float32(_DIGAMMA_ROOT)))
    from_root = is_small.select(z - float(root_high - 1), z - float(root_high)) - float(_DIGAMMA_ROOT - root_high)
    middle = from_root * _polynomial("digamma_middle", is_small.select(z - 1, z - 2))
    far = z.op("log") - inverse * (inverse * _polynomial("digamma_far", inverse * inverse) + 0.5)
    stepped = (z < 3).select(middle, far)  # at z + 1 if z is small
    fraction = x - x.op("round-nearest-even")
    cotangent_pi = _sin_pi_over_pi(0.5 - abs(fraction)) * math.pi / _sin_pi_over_pi(fraction)
    reflected = fraction.equal(0).select(math.nan, is_small.select(stepped, stepped + inverse) - cotangent_pi)
    return (x > 0).select(is_small.select(stepped - inverse, stepped), reflected)


def _bernoulli_ratios(count: int) -> list[float]:
    """B(2k) / (2k)! from k = 1, which are coefficients of the reciprocal of (exp(t) - 1) / t."""
    series = [Fraction(1)]
    for n in range(1, 2 * count + 1):
        series.append(-sum((series[k] / math.factorial(n - k + 1) for k in range(n)), Fraction(0)))
    return [float(term) for term in series[2::2]]


def _zeta_of_positive(s: Tensor, q: Tensor) -> Tensor:
    dims = (*q.dims, _DIRECT_TERMS)
    bases = q.spread(dims, range(q.rank)) + iota(q.maker, q.dtype, dims, q.rank)
    direct = bases.op("power", (-s).spread(dims, range(q.rank))).reduce("add", 0, q.rank)
    start = q + _DIRECT_TERMS
    inverse = q.like(1) / start
    *ratios, last = _bernoulli_ratios(11 if q.dtype is F64 else 5)
    series = q.like(last)
    for k, ratio in reversed(list(enumerate(ratios, 1))):
        series = series * ((s + (2 * k - 1)) * inverse) * ((s + 2 * k) * inverse) + ratio
    scale = start.op("power", 1 - s)
    rest = scale * (q.like(1) / (s - 1) + inverse * (series * s * inverse + 0.5))
    return direct + scale.equal(0).select(0, rest)


def _with_negative_terms(above: Tensor, s: Tensor, q: Tensor) -> Tensor:
    """Those below zero are the difference of two more sums over positive numbers."""
    is_positive, floor = q > 0, q.op("floor")
    starts = is_positive.select(1, floor + 1 - q).reshape(1, -1).join(0, is_positive.select(1, 1 - q).reshape(1, -1))
    sums = _zeta_of_positive(s.spread(starts.dims, (1,)), starts)
    near, far = (sums.slice(0, row, row + 1).reshape(-1) for row in range(2))
    is_even, is_whole = (s % 2).equal(0), s.equal(s.op("floor"))
    reflected = is_even.select(above + near - far, above - near + far)
    at_pole = is_even.select(s.like(math.inf), math.nan)
    return is_positive.select(above, q.equal(floor).select(at_pole, is_whole.select(reflected, math.nan)))


def zeta(s: Tensor, q: Tensor) -> Tensor:
    """Hurwitz's. A negative q takes three times the work, which is done only if there is one."""
    dims = q.dims
    s, q = s.reshape(-1), q.reshape(-1)
    above = _zeta_of_positive(s, (q > 0).select(q, q - q.op("floor")))
    result = changed_if((q <= 0).reduce("or", False, 0), _with_negative_terms, above, s, q)
    return (s > 1).select(result, s.equal(1).select(s.like(math.inf), math.nan)).reshape(*dims)


def polygamma(n: Tensor, x: Tensor) -> Tensor:
    largest = 170 if x.dtype is F64 else 34  # the last whose factorial is finite
    factorials = x.like([*(float(math.factorial(k)) for k in range(largest + 1)), math.inf])
    magnitude = factorials.take(n.convert(S32)) * zeta(n + 1, x)
    result = n.equal(0).select(digamma(x), (n % 2).equal(0).select(-magnitude, magnitude))
    return ((n >= 0) & n.equal(n.op("floor"))).select(result, math.nan)
