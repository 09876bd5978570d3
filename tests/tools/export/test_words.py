"""AArch64's instructions for products of bytes, run under an emulator."""

import numpy as np
import pytest
from passes.test_words import OPS, extremes
from programs import program

import fusewright as fw


@pytest.mark.parametrize(("op", "dtype"), [("dot", "s8"), ("convolution", "u8")])
def test_products_of_bytes(machine, op, dtype):
    text = program(OPS[op].format(dtype, dtype))
    args = list(extremes(text))
    (result,) = machine.run(fw.parse(text), args, arch="neoverse-n1" if machine.triple else None)
    np.testing.assert_array_equal(result, fw.compile(text, target="interpreter")(*args))
