"""Random dots and convolutions, for caches so tiny that small ones are packed, streamed and fetched ahead."""

import dataclasses
import random

import numpy as np
import pytest
from programs import checked, program

from fusewright.backends.cpu import processors
from fusewright.backends.cpu.instructions import CpuWriter
from fusewright.backends.llvm.statements import StatementWriter
from fusewright.ir.graph.dtypes import BF16
from fusewright.passes.cost import contractions, tiles

TYPES = [("f32", "f32")] * 3 + [("f64", "f64"), *[("bf16", "f32")] * 2, ("s8", "s32"), ("s16", "s32")]


def weights(choices, dtype, dims):
    values = str(np.random.default_rng(dims).integers(-3, 4, dims).tolist()).replace("[", "{").replace("]", "}")
    return f"y = {dtype}{dims} {choices.choice(['parameter(1)', f'constant({values})'])}"


def dot(choices, dtype, total):
    rows, depth, columns = (
        choices.choice(sizes) for sizes in ([3, 9, 25, 44, 70], [17, 64, 131, 260], [3, 7, 19, 64, 130])
    )
    left, right = (choices.random() < 0.3 for _ in range(2))
    return [rows, columns], [
        f"x = {dtype}{[rows, depth][:: -1 if left else 1]} parameter(0)",
        weights(choices, dtype, [depth, columns][:: -1 if right else 1]),
        f"p = {total}[{rows},{columns}] dot(x, y), lhs_contracting_dims={{{+(not left)}}},"
        f" rhs_contracting_dims={{{+right}}}",
    ]


def batched(choices, dtype, total):
    batch, rows, depth, columns = (choices.choice(sizes) for sizes in ([2, 5], [9, 32], [17, 150], [19, 48]))
    left, right = (choices.choice([1, 2]) for _ in range(2))
    return [batch, rows, columns], [
        f"x = {dtype}{[batch, depth, rows] if left == 1 else [batch, rows, depth]} parameter(0)",
        f"y = {dtype}{[batch, depth, columns] if right == 1 else [batch, columns, depth]} parameter(1)",
        f"p = {total}{[batch, rows, columns]} dot({choices.choice(['x', 'abs(x)'])}, y), lhs_batch_dims={{0}},"
        f" rhs_batch_dims={{0}}, lhs_contracting_dims={{{left}}}, rhs_contracting_dims={{{right}}}",
    ]


def symmetric(choices, dtype, total):
    batch, side, depth = (choices.choice(sizes) for sizes in ([1, 2], [64, 77, 135, 200], [200, 260]))
    summed = choices.choice([1, 2])
    batched = "lhs_batch_dims={0}, rhs_batch_dims={0}"
    return [batch, side, side], [
        f"x = {dtype}{[batch, depth, side] if summed == 1 else [batch, side, depth]} parameter(0)",
        f"y = {total}{[batch, side, side]} parameter(1)",
        f"s = {total}{[batch, side, side]} dot(x, x), {batched}, lhs_contracting_dims={{{summed}}},"
        f" rhs_contracting_dims={{{summed}}}",
        "p = subtract(s, y)",
    ]


def convolution(choices, dtype, total):
    side, inputs, outputs = choices.choice([1, 2, 3]), choices.choice([3, 8, 20, 32]), choices.choice([7, 64, 70, 128])
    images, height, width, stride = (
        choices.randint(1, 2),
        choices.randint(3, 9),
        choices.randint(3, 9),
        choices.randint(1, 2),
    )
    labels = choices.choice(["01io", "oi01"])
    dims = [images, (height + 1 - side) // stride + 1, width - side + 1, outputs]
    return dims, [
        f"x = {dtype}{[images, height, width, inputs]} parameter(0)",
        weights(choices, dtype, [{"i": inputs, "o": outputs}.get(axis, side) for axis in labels]),
        f"p = {total}{dims} convolution(x, y), window={{size={side}x{side} stride={stride}x1 pad=0_1x0_0}},"
        f" dim_labels=b01f_{labels}->b01f",
    ]


def check(seed, patch):
    choices, host = random.Random(seed), processors._host()
    target = dataclasses.replace(host.target, level1_bytes=8192, level2_bytes=choices.choice([1024, 8192, 1 << 16]))
    patch.setattr(contractions, "_THIN_DEPTH", 20)
    if (BF16, BF16) not in target.word_products and seed % 3:
        target = dataclasses.replace(target, word_products=(*target.word_products, (BF16, BF16)))
        patch.setattr(CpuWriter, "_multiply_words", lambda writer, op, _: StatementWriter._op(writer, op))
    patch.setattr(processors, "_host", lambda: dataclasses.replace(host, target=target))
    for name, value in {"_LEAST_PAIRED": 1, "_FEWEST_PAIRED": 2, "_LEAST_THIN": 1}.items():
        patch.setattr(contractions, name, value)
    for name, value in {"SHORTEST_RUN": 256, "LEAST_TRANSPOSED": 256}.items():
        patch.setattr(contractions, name, value)
        patch.setattr(tiles, name, value)
    sizes = {"_STREAMED_SLAB": 16, "_UNPACKED_ROWS": 9, "_HUGE_ARRAY": 2, "_TALL_BAND": 20}
    for name, value in (sizes | {"_WIDE_TILE": choices.choice([64, 512])}).items():
        patch.setattr(tiles, name, value)
    if seed % 2:
        patch.setattr(contractions, "transposes_first", lambda dot: True)
    dtype, total = choices.choice(TYPES)
    dims, lines = choices.choice([dot, dot, batched, symmetric, convolution, convolution])(choices, dtype, total)
    padding = "x".join(f"{choices.choice([0, 0, 1])}_{choices.choice([0, 0, 2])}" for _ in dims)
    lines.append(choices.choice(["r = abs(p)", f"r = pad(abs(p), {total}[] constant(-1)), padding={padding}"]))
    return checked(program("\n".join(lines)), cache=False, threads=choices.choice([1, 3]))


@pytest.mark.parametrize("seed", range(20))
def test_values_agree_with_the_interpreter(seed, monkeypatch):
    check(seed, monkeypatch)
