"""Choices that a CPU makes outside the loops over each image."""

import numpy as np
import pytest
from programs import arguments, checked, program

import fusewright as fw


def choosing(dims, sides, by="0", t="f32"):
    """Each side is taken by the places whose number is its own, and `by` are the axes that have numbers."""
    shape, own = f"{t}{list(dims)}", [dims[int(axis)] for axis in by.split(",")]
    lines = [f"x = {shape} parameter(0)", f"y = {shape} parameter(1)", f"k = s32{own} parameter(2)", "c0 = copy(x)"]
    for n, side in enumerate(sides, 1):
        lines.append(f"is{n} = compare(k, s32{own} broadcast(s32[] constant({n}))), direction=EQ")
        lines += [f"all{n} = pred{list(dims)} broadcast(is{n}), dimensions={{{by}}}", f"side{n} = {side}"]
        lines.append(f"c{n} = select(all{n}, side{n}, c{n - 1})")
    return program("\n".join(lines))


def is_unswitched(text):
    *arrays, k = arguments(text, whole=True)
    executable = checked(text, *arrays, np.arange(k.size, dtype=np.int32).reshape(k.shape) % 5)
    return executable.emit("loops") != fw.compile(text, without=["unswitch"]).emit("loops")


TURNS = ["transpose(x), dimensions={0,2,1,3}", "reverse(x), dimensions={1,2}", "reverse(side1), dimensions={2}"]


@pytest.mark.parametrize("t", ["f32", "u8", "c64"])
@pytest.mark.parametrize("count", [1, 3])
def test_each_way_to_turn_an_image_has_a_loop(count, t):
    assert is_unswitched(choosing((40, 33, 33, 3), TURNS[:count], t=t))


def test_not_if_the_sides_are_read_alike():
    assert not is_unswitched(choosing((40, 33, 33, 3), ["negate(y)"]))


def test_not_if_the_channels_fill_the_lanes_either_way():
    assert not is_unswitched(choosing((40, 12, 12, 32), TURNS))


def test_not_if_each_pixel_chooses():
    assert not is_unswitched(choosing((40, 33, 33, 3), TURNS, by="0,1,2"))
