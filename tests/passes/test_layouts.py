"""Products and copies of arrays whose axes lie in any order, at sizes that leave remainders. All sums are exact."""

import math
import platform
import random
import re

import numpy as np
import pytest
from programs import arguments, checked, kernel_count, program

import fusewright as fw
from fusewright.passes.rewrites import dilations

OLDEST = "x86-64" if platform.machine() == "x86_64" else None


def listed(numbers):
    return ",".join(map(str, numbers))


def options(choices):
    return {"threads": choices.choice([1, 2, 5]), "arch": choices.choice([None, None, OLDEST])}


def shuffles(executable):
    return "= pick " in executable.emit("loops")


@pytest.mark.parametrize("seed", range(25))
def test_dots_of_any_layout(seed):
    choices = random.Random(seed)
    sizes = {"b": choices.choice([1, 1, 3]), "i": 1, "j": 1, "k": 1, "l": 1, "m": 1, "n": 1}
    while not 1 << 16 < math.prod(sizes.values()) < 1 << 23:
        sizes |= {name: choices.choice([1, 1, 2, 3, 5, 8, 17, 32, 70, 129]) for name in "ijklmn"}
    left, right = (choices.sample(names, 5) for names in ("bijkl", "bklmn"))
    stored, dtype = choices.choice([("f32", "f32")] * 3 + [("bf16", "f32"), ("s8", "s32"), ("f64", "f64")])
    roles = [
        f"{side}_{role}_dims={{{listed(map(names.index, wanted))}}}"
        for side, names in (("lhs", left), ("rhs", right))
        for role, wanted in (("batch", "b"), ("contracting", "kl"))
    ]
    result = ["b", *(name for name in left + right if name not in "bkl")]
    x, y, z = (listed(sizes[name] for name in names) for names in (left, right, result))
    entry = f"""
        x = {stored}[{x}] parameter(0) y = {stored}[{y}] parameter(1) z = {dtype}[{z}] parameter(2)
        product = {dtype}[{z}] dot(x, y), {", ".join(roles)}
        r = maximum(product, z)
    """
    checked(program(entry), **options(choices))


@pytest.mark.parametrize(("summed", "transposes"), [(1, True), (0, False)])
def test_weights_are_transposed_in_registers_if_they_lie_along_the_sum(summed, transposes):
    dot = f"dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{{summed}}}"
    executable = checked(program(f"x = f32[3,203] parameter(0) y = f32[203,203] parameter(1) r = {dot}"))
    assert shuffles(executable) == transposes


@pytest.mark.parametrize(
    ("x", "y", "summed", "in_slabs"),
    [
        ("2400,83", "2400,150", "0 0", True),
        ("83,2400", "150,2400", "1 1", True),
        ("30,83,80", "30,150,80", "0,2 0,2", True),
        ("83,30,80", "30,80,150", "1,2 0,1", True),
        ("2399,83", "2399,150", "0 0", True),  # a prime
        ("200,83", "200,150", "0 0", False),
    ],
)
def test_a_deep_product_goes_in_slabs_and_gives_the_same_bits_for_any_threads(x, y, summed, in_slabs):
    left, right = summed.split()
    dot = f"dot(x, y), lhs_contracting_dims={{{left}}}, rhs_contracting_dims={{{right}}}"
    text = program(f"x = f32[{x}] parameter(0) y = f32[{y}] parameter(1) r = {dot}")
    checked(text, threads=1)
    one, five = (fw.compile(text, threads=threads)(*arguments(text)) for threads in (1, 5))
    np.testing.assert_array_equal(one, five)
    if OLDEST:
        sums = re.search(r"\[.*\] = 0.0:f32", fw.compile(text, arch="x86-64-v4").emit("loops"))
        assert bool(sums) == in_slabs


@pytest.mark.parametrize(("rows", "kernels"), [(8, 1), (200, 2)])
def test_scaled_weights_are_computed_as_they_are_read_unless_that_is_often(rows, kernels):
    entry = f"x = f32[{rows},512] parameter(0) y = bf16[512,600] parameter(1) wide = negate(f32[512,600] convert(y))"
    text = program(f"{entry} r = dot(x, wide), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}")
    assert len(checked(text).explain().kernels) == kernels


def test_a_factor_that_each_sum_makes_for_itself_is_not_shared():
    entry = """
        u = f32[40,48,3] parameter(0) x = f32[40,32] parameter(1) y = f32[48,32] parameter(2)
        zero = f32[] constant(0) power = exponential(u) own = floor(power)
        owns = f32[40,48,3,32] broadcast(own), dimensions={0,1,2}
        xs = f32[40,48,3,32] broadcast(x), dimensions={0,3}
        ys = f32[40,48,3,32] broadcast(y), dimensions={1,3}
        scaled = multiply(owns, xs) terms = multiply(scaled, ys)
        r = reduce(terms, zero), dimensions={2,3}, to_apply=add_f32
    """
    assert kernel_count(checked(program(entry), without="repack")) == 1


def test_the_work_on_a_factor_is_counted_once_for_each_element():
    entry = "x = f32[8,512] parameter(0) y = f32[512,600] parameter(1) square = multiply(y, y)"
    text = program(f"{entry} r = dot(x, square), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}")
    assert [kernel.flops for kernel in checked(text).explain().kernels] == [(2 * 8 + 1) * 512 * 600]


@pytest.mark.parametrize("seed", range(20))
def test_transposes_among_other_work(seed):
    choices = random.Random(seed)
    dims = [1]
    while not 1 << 15 < math.prod(dims) < 1 << 19:
        dims = [choices.choice([2, 3, 7, 16, 37, 64, 150, 333]) for _ in range(choices.choice([2, 3]))]
    order = choices.choice([[1, 0]] if len(dims) == 2 else [[0, 2, 1], [2, 1, 0], [1, 2, 0], [2, 0, 1]])
    dtype = choices.choice(["f32", "f32", "f64", "c64", "c128", "bf16", "s8", "pred"])
    entry = f"""
        x = {dtype}[{listed(dims)}] parameter(0) y = {dtype}[{listed(dims[n] for n in order)}] parameter(1)
        flipped = reverse(x), dimensions={{{listed(n for n in order if choices.random() < 0.4)}}}
        t = transpose(flipped), dimensions={{{listed(order)}}}
        r = {"xor" if dtype == "pred" else "subtract"}(t, y)
    """
    text = program(entry)
    x, y = arguments(text, whole=True)
    expected = fw.compile(text, target="interpreter")(x, y)
    np.testing.assert_array_equal(fw.compile(text, donate=[1], **options(choices))(x, y), expected, strict=True)


@pytest.mark.parametrize(("order", "transposes"), [("0,2,1", True), ("1,0,2", False)])
def test_a_transpose_is_made_in_registers_if_the_last_axis_moves(order, transposes):
    executable = checked(program(f"x = f32[9,70,50] parameter(0) r = transpose(x), dimensions={{{order}}}"))
    assert shuffles(executable) == transposes


@pytest.mark.parametrize("axis", [0, 1])
def test_so_is_a_quarter_turn_either_way(axis):
    entry = f"x = f32[170,150] parameter(0) y = reverse(x), dimensions={{{axis}}} r = transpose(y), dimensions={{1,0}}"
    assert shuffles(checked(program(entry)))


@pytest.mark.parametrize("parts", [2, 3, 4])
@pytest.mark.parametrize(
    ("dtype", "size", "op"), [("f32", 5, "negate"), ("f32", 1003, "negate"), ("pred", 1003, "not")]
)
def test_stores_that_take_turns_become_one(parts, dtype, size, op):
    given = " ".join(f"x{n} = {dtype}[{size},1] parameter({n}) y{n} = maximum(x{n}, x0)" for n in range(parts))
    joined = f"j = concatenate({listed(f'y{n}' for n in range(parts))}), dimensions={{1}}"
    executable = checked(program(f"{given} {joined} r = {op}(j)"))
    assert "extractelement" not in executable.emit("llvm")


def dilated(choices):
    """A convolution with a dilated input, and with padding that may cut."""
    rank = choices.choice([1, 2, 2, 3])
    digits = "012"[:rank]
    sizes = [{"b": 2, "f": 3}, {"i": 3, "o": 5}]
    window = {"size": [], "pad": [], "lhs_dilate": [], "rhs_reversal": []}
    for digit in digits:
        length, size, dilation = max(1, choices.randint(0, 6)), choices.randint(1, 6), choices.choice([1, 2, 2, 3, 4])
        low = choices.randint(-4, 7)
        high = max(choices.randint(-4, 7), size - low - (length - 1) * dilation - 1)
        sizes[0][digit], sizes[1][digit] = length, size
        for field, value in zip(window.values(), (size, f"{low}_{high}", dilation, choices.randint(0, 1))):
            field.append(str(value))
    labels = ["".join(choices.sample(names + digits, rank + 2)) for names in ("bf", "io", "bf")]
    x, kernel = (listed(own[name] for name in names) for own, names in zip(sizes, labels))
    fields = " ".join(f"{name}={'x'.join(values)}" for name, values in window.items())
    attributes = "window={{{}}}, dim_labels={}_{}->{}".format(fields, *labels)
    return program(f"x = f32[{x}] parameter(0) k = f32[{kernel}] parameter(1) r = convolution(x, k), {attributes}")


@pytest.mark.parametrize("seed", range(30))
def test_phases_give_what_a_dilated_convolution_does(seed, monkeypatch):
    monkeypatch.setattr(dilations.cost, "convolves_by_phases", lambda *_: True)
    choices = random.Random(seed)
    text = dilated(choices)
    args = arguments(text, whole=True)
    if seed % 3:  # the zeros between the input's elements make NaN of an infinite weight, and not the reverse
        args[seed % 3 - 1].flat[choices.randrange(args[seed % 3 - 1].size)] = np.inf
    checked(text, *args, cache=False)


@pytest.mark.parametrize(("stride", "skips_zeros"), [("1x1", True), ("3x3", False)])
def test_a_transposed_convolution_multiplies_few_zeros(stride, skips_zeros):
    window = f"window={{size=3x3 stride={stride} pad=2_1x2_1 lhs_dilate=2x2}}, dim_labels=b01f_01io->b01f"
    entry = f"x = f32[2,15,15,24] parameter(0) k = f32[3,3,24,40] parameter(1) r = convolution(x, k), {window}"
    text = program(entry)
    all_products = fw.parse(text).entry.root.shape.size * 3 * 3 * 24
    assert (sum(kernel.flops for kernel in checked(text).explain().kernels) < all_products) == skips_zeros


@pytest.mark.parametrize(("side", "skips_zeros"), [(1, True), (2, False)])
def test_a_lone_pixel_amid_padding_meets_each_weight_once(side, skips_zeros):
    window = "window={size=4x4 pad=3_3x3_3}, dim_labels=b01f_01io->b01f"
    text = program(
        f"x = f32[16,{side},{side},24] parameter(0) k = f32[4,4,24,40] parameter(1) r = convolution(x, k), {window}"
    )
    flops = sum(kernel.flops for kernel in checked(text).explain().kernels)
    assert (flops < 4 * 16 * side * side * 4 * 4 * 24 * 40) == skips_zeros


@pytest.mark.parametrize(("last", "transposes"), [(7, True), (3, False)])
def test_a_short_last_axis_is_transposed_in_registers_unless_loads_sort_it_out(last, transposes):
    text = program(f"x = f32[30,20,12,{last}] parameter(0) r = transpose(x), dimensions={{3,1,0,2}}")
    assert ("pick" in checked(text).emit("loops")) == transposes
