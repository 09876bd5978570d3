"""Windows over pixels of many features read their input where it lies, and choose the padding by its address."""

import ctypes
import mmap
import random

import numpy as np
import pytest
from programs import arguments, checked, counted_loop, program

import fusewright as fw


def convolution(x, features, window="size=3x3 pad=1_1x1_1", groups=1, t="f32", labels="b01f_01io->b01f", more=""):
    size = [int(n) for n in window.split()[0].removeprefix("size=").split("x")]
    inputs = x[labels.index("f")] // groups
    return program(f"""x = {t}{x} parameter(0) w = {t}{[*size, inputs, features]} parameter(1)
        c = convolution(x, w), window={{{window}}}, dim_labels={labels}, feature_group_count={groups} {more}""")


def pool(x, window="size=1x3x3x1 stride=1x2x2x1 pad=0_0x1_1x1_1x0_0", kind="max", init="-inf", t="f32"):
    return program(f"""x = {t}{x} parameter(0)
        r = reduce-window(x, {t}[] constant({init})), window={{{window}}}, to_apply={kind}_{t}""")


IN_PLACE = {
    "tiles": convolution([4, 23, 21, 16], 40),
    "few features": convolution([1, 40, 37, 48], 4),
    "depthwise": convolution([2, 13, 14, 40], 40, groups=40),
    "grouped": convolution([2, 19, 19, 32], 32, groups=2),
    "strided and dilated": convolution([1, 20, 21, 17], 9, "size=3x2 stride=2x3 pad=4_0x-1_5 rhs_dilate=2x3", t="f64"),
    "one axis": convolution([3, 150, 16], 16, "size=5 pad=2_2", labels="b0f_0io->b0f"),
    "pixels longer than the copies": convolution([1, 3, 5, 2500], 2500, groups=2500),
    "maximum": pool([2, 21, 20, 24]),
    "a sum that counts its padding": pool([2, 21, 20, 24], kind="add", init=2),
}
COPIED = {
    "few inputs": convolution([2, 40, 41, 12], 40),
    "few outputs of few inputs": convolution([2, 40, 41, 16], 3),
    "features first": convolution([2, 16, 30, 31], 40, labels="bf01_01io->bf01"),
    "a window along the features": pool([2, 41, 40, 24], "size=1x3x3x2 pad=0_0x1_1x1_1x0_0"),
    "padded features": pool([2, 41, 40, 24], "size=1x3x3x1 pad=0_0x1_1x1_1x1_0"),
    "a second reader": program("""x = f32[2,30,30,16] parameter(0) w = f32[3,3,16,16] parameter(1)
        p = pad(x, f32[] constant(0)), padding=0_0x1_1x1_1x0_0
        c = convolution(p, w), window={size=3x3}, dim_labels=b01f_01io->b01f
        m = reduce-window(p, f32[] constant(0)), window={size=1x3x3x1}, to_apply=max_f32
        r = tuple(c, m)"""),
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_a_window_over_long_pixels_needs_no_copy(name):
    executable, (x, *_) = checked(IN_PLACE[name], threads=1), arguments(IN_PLACE[name])
    assert executable.explain().temporary_bytes < x.nbytes


@pytest.mark.parametrize("name", COPIED)
def test_any_other_reads_a_copy(name):
    executable, (x, *_) = checked(COPIED[name], threads=1), arguments(COPIED[name])
    assert executable.explain().temporary_bytes > x.nbytes


@pytest.mark.parametrize("arch", ["x86-64-v4", "neoverse-n1"])
@pytest.mark.parametrize("name", ["tiles", "depthwise"])
def test_other_processors_mask_no_load(name, arch):
    text = fw.compile(IN_PLACE[name], arch=arch).emit("llvm")
    assert "@copies." in text
    assert "masked.load" not in text


@pytest.mark.parametrize("name", ["tiles", "few features", "depthwise"])
def test_padding_times_an_infinite_weight_is_nan_and_an_infinite_pixel_stays_in_its_windows(name):
    x, w = arguments(IN_PLACE[name], whole=True)
    x[x == 0], w[w == 0] = 1, 1
    w[0, 0, 0, 0] = x[0, 2, -1, 1] = np.inf
    result = checked(IN_PLACE[name], x, w)(x, w)
    assert np.isnan(result[0, 0, :, 0]).all()
    assert np.isfinite(result[0, :, 0, 1]).all()


def test_padded_rows_can_be_fetched_ahead():
    checked(convolution([1, 150, 120, 64], 16, "size=1x1 pad=1_1x0_0"), without=["split-guards"])


def test_a_pad_of_a_pad_reads_nothing_outside():
    checked(
        program("""x = f32[6,7,16] parameter(0)
        p = pad(x, f32[] constant(1)), padding=0_0x1_2x0_0
        q = pad(p, f32[] constant(2)), padding=90000_1x0_0x0_0
        r = reduce(q, f32[] constant(0)), dimensions={0,1}, to_apply=add_f32""")
    )


def test_a_pad_sees_what_an_array_held_before_it_was_overwritten():
    text = program("""x = f32[3,5000,8] parameter(0)
        s = slice(x), slice={[0:3],[0:4999],[0:8]}
        a = negate(x)
        p = pad(s, f32[] constant(0)), padding=0_0x0_1x0_0
        r = tuple(a, p)""")
    (x,) = arguments(text)
    _, padded = fw.compile(text, donate=[0], without=["split-guards"])(x.copy())
    assert np.array_equal(padded[:, :-1], x[:, :-1])


def test_neighbours_in_a_depthwise_convolution_share_their_loads():
    def loads(window):
        text = convolution([1, 40, 44, 64], 64, f"size=3x3 {window}", groups=64)
        return checked(text, threads=1).emit("loops").count(" = p0[")

    assert loads("pad=1_1x1_1") == 4 + 2
    assert loads("pad=0_0x0_0") in (3, 9)


def test_three_rows_of_four_sums_fit_the_registers():
    text = convolution([1, 48, 48, 320], 4)
    checked(text, threads=3)
    assert fw.compile(text, arch="znver3", threads=1).emit("loops").count("multiply_add") == 12


def test_threads_change_no_bit_where_neighbours_step_back():
    text = convolution([1, 3, 203, 72], 72, "size=3x5 pad=1_1x2_2", groups=72)
    args = arguments(text)
    first, *others = (fw.compile(text, threads=threads)(*args) for threads in (1, 2, 16))
    assert all(np.array_equal(first, other) for other in others)


def any_window(choices):
    features, t = choices.choice([8, 16, 19, 32, 70]), choices.choice(["f32", "f32", "f64"])
    x = [choices.randint(1, 3), choices.randint(5, 24), choices.randint(5, 24), features]
    size, stride, dilate = ("x".join(str(choices.randint(1, most)) for _ in "hw") for most in (3, 2, 2))
    pad = "x".join(f"{choices.randint(0, 4)}_{choices.randint(0, 3)}" for _ in "hw")
    spread = choices.choice(["lhs_dilate", "rhs_dilate", "rhs_dilate"])
    if choices.random() < 0.3:
        window = f"size=1x{size}x1 stride=1x{stride}x1 pad=0_0x{pad}x0_0 {spread}=1x{dilate}x1"
        return pool(x, window, choices.choice(["max", "min", "add"]), choices.choice([0, 2]), t)
    outputs, groups = choices.choice([(features, features), (choices.choice([1, 3, 4, 6, 16, 50]), 1)])
    after = choices.choice(["", "r = abs(c)", "r = multiply(c, c)"])
    return convolution(x, outputs, f"size={size} stride={stride} pad={pad} {spread}={dilate}", groups, t, more=after)


@pytest.mark.parametrize("seed", range(16))
def test_any_window_agrees_with_the_interpreter(seed):
    choices = random.Random(seed)
    checked(any_window(choices), threads=choices.choice([1, 3]))


@pytest.mark.parametrize(("size", "is_split"), [(1000, True), (5000, True), (40, False)])
def test_a_loop_over_a_small_periodic_grid_needs_no_masks(size, is_split):
    state = f"s32[{size}]"
    body = f"""x = {state} get-tuple-element(s), index=1
        head = slice(x), slice={{[0:1]}} tail = slice(x), slice={{[1:{size}]}}
        rolled = concatenate(tail, head), dimensions={{0}}
        r = tuple(next, add(x, rolled))"""
    entry = f"""x = {state} parameter(0) s = tuple(s32[] constant(0), x)
        w = while(s), condition=test, body=body r = get-tuple-element(w), index=1"""
    assert ("select" not in checked(program(entry, counted_loop(state, 9, body))).emit("loops")) == is_split


@pytest.mark.parametrize(
    "border", ["pad(x, f32[] constant(7)), padding=1_1x0_0", "concatenate(last, x, first), dimensions={0}"]
)
@pytest.mark.parametrize(("rows", "length", "is_copied"), [(400, 400, False), (20_000, 8, True)])
def test_a_stencil_reads_long_rows_through_their_border(rows, length, is_copied, border):
    text = program(f"""x = f32[{rows},{length}] parameter(0) first = slice(x), slice={{[0:1], [0:{length}]}}
        last = slice(x), slice={{[{rows - 1}:{rows}], [0:{length}]}} p = {border}
        above = slice(p), slice={{[0:{rows}], [0:{length}]}} below = slice(p), slice={{[2:{rows + 2}], [0:{length}]}}
        r = subtract(above, below)""")
    assert (checked(text, threads=3).explain().temporary_bytes > 0) == is_copied


def between_unreadable_pages(x, at_end):
    size, page = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE, mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for start in (0, page + size):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0)
    placed = memory[page + at_end * (size - x.nbytes) :][: x.nbytes].view(x.dtype).reshape(x.shape)
    placed[...] = x
    return placed


@pytest.mark.parametrize("t", ["f32", "f64", "s16"])
@pytest.mark.parametrize("rows", [1, 4, 3072])
@pytest.mark.parametrize(("width", "padding"), [(8, "0_1"), (4, "0_3"), (7, "9_2"), (22, "-2_1"), (16, "0_0")])
def test_a_pad_of_rows_and_columns_reads_nothing_outside_its_array(t, rows, width, padding):
    text = program(f"x = {t}[{rows},{width}] parameter(0) r = pad(x, {t}[] constant(0)), padding=1_1x{padding}")
    (x,) = arguments(text, whole=True)
    for at_end in (False, True):
        checked(text, between_unreadable_pages(x + 9, at_end))
