"""The bounds that docs/input.md gives."""

import mpmath
import numpy as np
import pytest

import fusewright as fw

RANDOM = np.random.default_rng(0)
NAN, INF = np.nan, np.inf


def between(low, high, count=60):
    return RANDOM.uniform(low, high, count)


def decades(low, high, count=60):
    return 10 ** between(low, high, count)


def compute(function, name, *arrays, target="cpu"):
    type_ = f"[{arrays[0].size}xf{8 * arrays[0].itemsize}]"
    names = ["%x", "%y"][: len(arrays)]
    body = f"%r = chlo.{name} {', '.join(names)} : {', '.join([type_] * len(arrays))} -> {type_}"
    return fw.compile(function(body, ", ".join(f"{each}: {type_}" for each in names)), target=target)(*arrays)


GAMMA_ARGUMENTS = np.r_[between(-20, 0), between(0, 5), decades(-30, 30), -decades(-30, 0), 1 + decades(-6, 0)]
FUNCTIONS = {
    "erf_inv": (mpmath.erfinv, 4, np.r_[between(-1, 1), 1 - decades(-15.9, 0), decades(-30, 0)]),
    "erfc": (mpmath.erfc, 6, np.r_[between(-4, 4), between(4, 10), between(10, 26)]),
    "bessel_i1e": (lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)), 6, np.r_[between(-9, 9), decades(-20, 20)]),
    "lgamma": (lambda x: mpmath.loggamma(x).real, 8, GAMMA_ARGUMENTS),
    "digamma": (mpmath.digamma, 8, GAMMA_ARGUMENTS),
    "zeta": (mpmath.zeta, 16, np.r_[between(1, 9), 2, 4, 3], np.r_[decades(-2, 2), -0.25, -30.5, -12.125]),
    "polygamma": (lambda n, x: mpmath.psi(int(n), x), 16, between(0, 7, 30) // 1, decades(-2, 3, 30)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy(function, name, dtype):
    reference, bound, *arrays = FUNCTIONS[name]
    arrays = [array.astype(dtype) for array in arrays]
    with mpmath.workdps(35):
        exact = np.array([float(reference(*map(mpmath.mpf, point))) for point in zip(*(a.tolist() for a in arrays))])
    got, finite = compute(function, name, *arrays), np.isfinite(exact)
    scale = np.maximum(abs(exact), 8 * (arrays[0] < 0) if name.endswith("gamma") else 0)[finite].astype(dtype)
    assert (abs(got[finite] - exact[finite]) / np.spacing(scale)).max() <= bound
    assert (got == exact)[~finite].all()


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("erf_inv", [(1, INF), (-1, -INF), (1.5, NAN), (-0.0, -0.0), (NAN, NAN)]),
        ("erfc", [(0, 1.0), (INF, 0.0), (-INF, 2.0), (40, 0.0), (NAN, NAN)]),
        ("bessel_i1e", [(0, 0.0), (INF, 0.0), (-INF, -0.0), (NAN, NAN)]),
        ("lgamma", [(1, 0.0), (2, 0.0), (0, INF), (-0.0, INF), (-3, INF), (INF, INF), (-INF, INF), (NAN, NAN)]),
        ("digamma", [(0, NAN), (-2, NAN), (INF, INF), (-INF, NAN), (NAN, NAN)]),
        (
            "zeta",
            [(1, 2, INF), (0.5, 2, NAN), (2, -1, INF), (3, 0, NAN), (2.5, -0.5, NAN), (2, INF, 0.0), (2, NAN, NAN)],
        ),
        ("polygamma", [(-1, 2, NAN), (0.5, 2, NAN), (1, 0, INF), (0, INF, INF)]),
    ],
)
def test_edges(function, name, points, dtype):
    *arrays, expected = np.array(points, dtype).T
    got = compute(function, name, *arrays, target="interpreter")
    assert list(map(repr, got.tolist())) == list(map(repr, expected.tolist()))
