"""x times its own transpose computes one triangle, and mirrors it."""

import re

import numpy as np
import pytest
from programs import arguments, checked, program

import fusewright as fw


def product(side, depth, summed=0, second="x"):
    dims = [depth, side] if summed == 0 else [side, depth]
    return program(f"""x = f32{dims} parameter(0) y = f32{dims} parameter(1) c = f32[{side},{side}] parameter(2)
      p = dot(x, {second}), lhs_contracting_dims={{{summed}}}, rhs_contracting_dims={{{summed}}}
      r = subtract(p, c)""")


def mirrors(text):
    """Is the result stored down a column too?"""
    side, loops = fw.parse(text).entry.root.shape.dims[0], fw.compile(text, arch="x86-64-v3", threads=1).emit("loops")
    return any(re.search(rf"\[.*\b{side}\*{lane}\b.*\] = ", loops) for lane in re.findall(r"lanes (\w+)", loops))


@pytest.mark.parametrize("shape", [(128, 400, 0), (135, 500, 1), (301, 3000, 0)])
def test_both_triangles_have_the_bits_of_the_whole_product(shape):
    text = product(*shape)
    assert mirrors(text)
    x, _, c = arguments(text)
    wanted = fw.compile(product(*shape, second="y"))(x, x, c)
    for threads in (1, 5):
        np.testing.assert_array_equal(fw.compile(text, threads=threads, donate=[2])(x, x, c.copy()), wanted)


@pytest.mark.parametrize(
    "text",
    [
        product(128, 8),
        product(400, 400).replace("rhs_contracting_dims={0}", "rhs_contracting_dims={1}"),
    ],
    ids=["too shallow to pay", "x times x"],
)
def test_other_products_are_computed_whole(text):
    checked(text)
    assert not mirrors(text)


@pytest.mark.parametrize("side", [31, 45, 55, 70, 201])
def test_the_last_panel_steps_back_to_fill_its_registers(side):
    text = product(side, 600)
    x, _, c = arguments(text)
    wanted = fw.compile(product(side, 600, second="y"))(x, x, c)
    np.testing.assert_array_equal(fw.compile(text, threads=3)(x, x, c), wanted)
    loops = fw.compile(text, arch="x86-64-v3", threads=1).emit("loops")
    tiles = [part.split(":")[0].split()[-1] for part in loops.split("lanes ") if "multiply_add" in part]
    assert set(tiles) in ({"16"}, {"8", "16"})
