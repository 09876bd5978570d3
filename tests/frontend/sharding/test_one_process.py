"""With no communicator, a program for a mesh takes and gives whole arrays, and this process is all of its devices."""

import numpy as np
import pytest

import fusewright as fw

jax = pytest.importorskip("jax")

from frontend.sharding.maps import CASES, W, X, text_of  # noqa: E402


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    function, expected, _ = CASES[name]
    for form, target in (("stablehlo", "cpu"), ("hlo", "interpreter")):
        got = fw.compile(text_of(function, W, X, form=form), target=target, threads=2)(W, X)
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)
