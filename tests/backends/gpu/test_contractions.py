import numpy as np
import pytest
from programs import checked, kernel_count, program

from fusewright.passes.cost import gpu as cost
from fusewright.passes.schedule.gpu.tiles import Tile


@pytest.fixture
def tiles(monkeypatch):
    """The height and width of a thread's sums, in each kernel that is tiled."""
    seen, write = [], Tile.write

    def watched(self, *args):
        seen.append((self._rows.squares, self._columns.squares))
        return write(self, *args)

    monkeypatch.setattr(Tile, "write", watched)
    return seen


def dot(t, rows, depth, columns, left=1, right=0, after="r = copy(d)"):
    a, b = (rows, depth)[:: 1 if left else -1], (depth, columns)[:: -1 if right else 1]
    return program(
        f"a = {t}[{a[0]},{a[1]}] parameter(0)\nb = {t}[{b[0]},{b[1]}] parameter(1)\n"
        f"d = dot(a, b), lhs_contracting_dims={{{left}}}, rhs_contracting_dims={{{right}}}\n{after}"
    )


def convolution(t, image, kernel, attributes):
    return program(
        f"x = {t}[{image}] parameter(0)\nw = {t}[{kernel}] parameter(1)\nr = convolution(x, w), {attributes}"
    )


@pytest.mark.parametrize(
    ("sizes", "left", "right"),
    [((64, 64, 64), 1, 0), ((67, 61, 71), 1, 1), ((67, 61, 71), 0, 0), ((100, 36, 92), 0, 1), ((100, 36, 92), 1, 0)],
)
def test_operands_in_any_order_and_of_any_size(target, tiles, sizes, left, right):
    checked(dot("s32", *sizes, left, right), target=target, cache=False)
    assert tiles


@pytest.mark.parametrize("sizes", [(4, 512, 512), (512, 4, 512), (512, 512, 4), (32, 32, 32)])
def test_a_thin_or_small_product_is_not_tiled(target, tiles, sizes):
    checked(dot("s32", *sizes), target=target, cache=False)
    assert not tiles


@pytest.mark.parametrize(("t", "tile"), [("s8", (8, 8)), ("s32", (8, 8)), ("s64", (4, 4))])
def test_a_large_product_has_the_largest_tiles(target, tiles, monkeypatch, t, tile):
    monkeypatch.setattr(cost, "wanted_tiles", lambda _: 4)  # what is large depends on the device
    checked(dot(t, 140, 20, 132), target=target, cache=False)
    assert tiles == [tile]


def test_what_follows_the_sum_shares_its_kernel(target, tiles):
    after = "c = s32[72,80] parameter(2)\nr = tuple(maximum(add(d, c), c), divide(d, c))"
    executable = checked(dot("s32", 72, 48, 80, after=after), target=target, cache=False)
    assert (len(tiles), kernel_count(executable)) == (1, 1)


def test_a_deep_sum_with_few_results_is_cut_into_blocks(target, tiles, monkeypatch):
    monkeypatch.setattr(cost, "wanted_tiles", lambda _: 256)
    executable = checked(dot("s32", 16, 2100, 24), target=target, cache=False)
    assert (len(tiles), kernel_count(executable)) == (1, 2)


@pytest.mark.parametrize(("wanted", "kernels"), [(256, 2), (1, 1)])
def test_a_convolution_is_cut_across_its_taps(target, tiles, monkeypatch, wanted, kernels):
    monkeypatch.setattr(cost, "wanted_tiles", lambda _: wanted)
    text = convolution("f32", "1,7,7,75", "3,3,75,24", "window={size=3x3}, dim_labels=b01f_01io->b01f")
    executable = checked(text, target=target, cache=False)
    assert (len(tiles), kernel_count(executable)) == (1, kernels)


@pytest.mark.parametrize(
    ("t", "image", "kernel", "attributes"),
    [
        ("f32", "2,12,12,8", "3,3,8,20", "window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f"),
        ("f64", "2,6,21,19", "24,6,3,3", "window={size=3x3 stride=2x1}, dim_labels=bf01_oi01->bf01"),
        ("bf16", "3,14,14,16", "3,3,8,32", "window={size=3x3}, dim_labels=b01f_01io->b01f, feature_group_count=2"),
    ],
)
def test_convolutions(target, tiles, t, image, kernel, attributes):
    checked(convolution(t, image, kernel, attributes), target=target, cache=False)
    assert tiles


def test_an_infinity_at_the_edge_does_not_meet_the_zeros_beyond_it(target, tiles):
    text = convolution("f32", "2,14,14,5", "3,3,5,24", "window={size=3x3}, dim_labels=b01f_01io->b01f")
    x, w = np.ones((2, 14, 14, 5), np.float32), np.ones((3, 3, 5, 24), np.float32)
    x[..., -1] = w[-1, -1, -1] = np.inf
    checked(text, x, w, target=target, cache=False)
    assert tiles
