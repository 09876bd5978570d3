"""Writes the polynomials of CHLO's special functions: python scripts/fit_special_functions.py.

Each is the Chebyshev interpolant of the lowest degree whose relative error is below the type's rounding error.
"""

import functools
from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parent.parent / "src/fusewright/ir/definitions/coefficients.py"
HEADER = '''"""Polynomials for the special functions. Written by scripts/fit_special_functions.py: do not edit."""

from typing import NamedTuple


class Fit(NamedTuple):
    end: float  # of the interval on which it holds
    centre: float  # it is a polynomial in x - centre
    coefficients: tuple[float, ...]  # from the highest power


# fmt: off
FITS = {
'''

mp.mp.dps = 60


def erf_inv_ratio(w):
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def erfc_slope(u):
    z = 3 * u / (1 - u)
    return ((1 + 2 * z) * mp.exp(z * z) * mp.erfc(z) - 1) / u


def lgamma_far(square):
    z = 1 / mp.sqrt(square)
    return (mp.loggamma(z) - (z - 0.5) * mp.log(z) + z - mp.log(2 * mp.pi) / 2) * z


def digamma_far(square):
    z = 1 / mp.sqrt(square)
    return (mp.log(z) - 0.5 / z - mp.digamma(z)) / square


def targets(is_double):
    """A name, the function, its interval, its centre, and how much less than the whole result it weighs."""
    root, central = mp.findroot(mp.digamma, 1.46), 6.25 if is_double else 5
    yield "erf_inv_centre", erf_inv_ratio, (0, central), central / 2, 1
    yield "erf_inv_tail", lambda r: erf_inv_ratio(r * r), (mp.sqrt(central), 4), 3.125, 1
    if is_double:
        yield "erf_inv_far_tail", lambda r: erf_inv_ratio(r * r), (4, 6.01), 5, 1
    yield "erfc", erfc_slope, (0, 28 / 31 if is_double else 10.5 / 13.5), 0.375, 1
    yield "bessel_i1_near", lambda t: mp.besseli(1, mp.sqrt(t)) / mp.sqrt(t), (0, 64), 0, 1
    yield "bessel_i1e_far", lambda t: mp.besseli(1, 1 / t) * mp.exp(-1 / t) / mp.sqrt(t), (0, 0.125), 0.0625, 1
    yield "sinc", lambda t: mp.sincpi(mp.sqrt(t)), (0, 0.25), 0, 1
    yield "lgamma_middle", lambda t: mp.loggamma(t + 2) / (t * (t + 1)), (-1, 1.001), 0, 1
    yield "lgamma_far", lgamma_far, (0, 1 / 9), 0, 16
    yield "digamma_middle", lambda t: mp.digamma(t + 2) / (t + 2 - root), (-1, 1), 0, 1
    yield "digamma_far", digamma_far, (0, 1 / 9), 0, 64


def fit(function, interval, centre, tolerance):
    low, high = (mp.mpf(end) - centre for end in interval)
    points = [(low + high) / 2 + (high - low) / 2 * mp.cospi((k + 0.5) / 100) for k in range(100)]
    shifted = functools.cache(lambda x: function(x + centre))
    values = list(map(shifted, points))
    for count in range(2, 40):
        coefficients = mp.chebyfit(shifted, (low, high), count)
        if all(abs(mp.polyval(coefficients, point) / value - 1) < tolerance for point, value in zip(points, values)):
            return coefficients
    raise ValueError("no polynomial fits")


def main():
    lines = []
    for dtype in (np.float32, np.float64):
        for name, function, interval, centre, slack in targets(dtype is np.float64):
            words = [
                str(dtype(each)) for each in fit(function, interval, centre, slack * float(np.finfo(dtype).eps) / 2)
            ]
            lines.append(f'    ("{name}", "f{np.finfo(dtype).bits}"): Fit({interval[1]}, {centre}, (')
            lines += [f"        {', '.join(words[at : at + 4])}," for at in range(0, len(words), 4)]
            lines.append("    )),")
    OUTPUT.write_text(HEADER + "\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
