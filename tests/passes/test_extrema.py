"""Maxima and minima of floats, which an x86 finds among integers."""

import numpy as np
import pytest
from programs import checked, program

import fusewright as fw

TYPES = {"f32": np.dtype(np.float32), "f64": np.dtype(np.float64)}


def extremum(t, kind, dims, axis, start=None):
    start = start or {"max": "-inf", "min": "inf"}[kind]
    return program(f"""x = {t}[{dims[0]},{dims[1]}] parameter(0)
        start = {t}[] constant({start})
        r = reduce(x, start), dimensions={{{axis}}}, to_apply={kind}_{t}""")


def awkward_rows(dtype, rows, length):
    """Each is made of a few of the floats that lie where the order of their bits has a seam."""
    info, bits = np.finfo(dtype), np.dtype(f"u{dtype.itemsize}")
    infinity = np.array(np.inf, dtype).view(bits)
    nans = np.array([infinity + 1, np.iinfo(bits).max >> 1], bits).view(dtype)
    sizes = np.concatenate([np.array([0, info.smallest_subnormal, 1.5, info.max, np.inf, np.nan], dtype), nans])
    random = np.random.default_rng(0)
    few = random.choice(np.concatenate([sizes, -sizes]), (rows, 3))
    return np.take_along_axis(few, random.choice(3, (rows, length), p=[1 - 1 / length, 0.5 / length, 0.5 / length]), 1)


@pytest.mark.parametrize("t", TYPES)
@pytest.mark.parametrize("kind", ["max", "min"])
@pytest.mark.parametrize(("length", "axis"), [(10, 1), (17, 1), (50, 1), (133, 1), (21, 0)])
def test_nans_win_and_zeros_keep_their_order(t, kind, length, axis):
    rows = awkward_rows(TYPES[t], 8001, length)
    x = rows if axis else np.ascontiguousarray(rows.T)
    with np.errstate(invalid="ignore"):
        got = checked(extremum(t, kind, x.shape, axis), x)(x)
    is_negative = (np.all if kind == "max" else np.any)(np.signbit(rows), 1)
    np.testing.assert_array_equal(np.signbit(got)[got == 0], is_negative[got == 0])
    assert 0 < is_negative[got == 0].mean() < 1


@pytest.mark.parametrize("start", ["-0.5", "0.5", "nan"])
@pytest.mark.parametrize("kind", ["max", "min"])
def test_the_first_value_counts_too(kind, start):
    checked(extremum("f32", kind, (40000, 3), 1, start))


@pytest.mark.parametrize(
    ("rows", "options", "fires"),
    [
        (4000, {"arch": "haswell"}, True),
        (4, {"arch": "haswell"}, False),
        (4000, {"arch": "haswell", "ftz": True}, False),
        (4000, {"arch": "neoverse-n1"}, False),
    ],
)
def test_keys_are_for_long_work_with_subnormals_on_x86(rows, options, fires):
    loops = fw.compile(extremum("f32", "max", (rows, 50), 1), **options).emit("loops")
    assert ("maximum.s32" in loops) == fires


@pytest.mark.parametrize(("kind", "combinings"), [("max", 1), ("add", 2)])
def test_a_short_row_ends_on_a_whole_vector_only_if_terms_may_repeat(kind, combinings):
    checked(text := extremum("s32", kind, (100, 43), 1, start="1"))
    assert fw.compile(text, arch="haswell").emit("loops").count("= reduce") == combinings
