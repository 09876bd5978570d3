"""Integer arithmetic that is done in fewer bits than the program says."""

import random
import re

import numpy as np
import pytest
from programs import checked, program

import fusewright as fw

SIZE = 1 << 16


def expression(t, body, size=SIZE):
    body = re.sub(r"#(-?\d+)", rf"s32[{size}] broadcast(s32[] constant(\1))", body)
    return program(f"""a = {t}[{size}] parameter(0) b = {t}[{size}] parameter(1)
        x = s32[{size}] convert(a) y = s32[{size}] convert(b) {body.replace("[N]", f"[{size}]")}""")


def every_pair(t, size=SIZE):
    dtype = {"pred": bool, "u8": np.uint8, "s8": np.int8, "s16": np.int16}[t]
    pairs = np.divmod(np.arange(size), 256)
    return [(each % 2 if t == "pred" else each * (257 if t == "s16" else 1)).astype(dtype) for each in pairs]


@pytest.mark.parametrize(
    ("t", "body", "size", "done_in"),
    [
        ("pred", "r = compare(add(multiply(x, #126), y), #1), direction=GT", SIZE, "s8"),
        ("pred", "r = compare(add(multiply(x, #127), y), #1), direction=GT", SIZE, "s16"),
        ("pred", "r = compare(add(x, y), #128), direction=LT", SIZE, "s16"),
        ("u8", "r = u8[N] convert(minimum(add(x, y), #255))", SIZE, "s16"),
        ("s8", "r = compare(add(abs(x), #0), add(y, #1)), direction=EQ", SIZE, "s16"),
        ("u8", "r = compare(add(multiply(x, y), #1), #40000), direction=GT", SIZE, "s32"),
        ("s16", "r = compare(add(x, y), #0), direction=GT", SIZE, "s32"),
        ("u8", "r = f32[N] convert(add(x, y))", SIZE, "s32"),
        ("pred", "r = compare(add(x, y), #1), direction=GT", 1000, "s32"),
    ],
)
def test_the_narrowest_type_that_holds_every_value_is_used(t, body, size, done_in):
    loops = checked(expression(t, body, size), *every_pair(t, size)).emit("loops")
    assert set(re.findall(r"add\.(s\d+)", loops)) - {"s64"} == {done_in}


@pytest.mark.parametrize(("factor", "done_in"), [(32768, "s32"), (32769, "s64")])
def test_positions_that_become_floats_are_of_32_bits_if_they_fit(factor, done_in):
    text = program(f"""i = s64[{SIZE}] iota(), iota_dimension=0
        r = f64[{SIZE}] convert(multiply(i, s64[{SIZE}] broadcast(s64[] constant({factor}))))""")
    assert f"multiply.{done_in}" in checked(text).emit("loops")


def test_a_gpu_keeps_the_programs_types():
    text = expression("pred", "r = compare(add(x, y), #1), direction=GT")
    assert "add.s32" in fw.compile(text, target="cuda", arch="sm_90").emit("loops")


def any_term(choices, depth):
    if not depth:
        return choices.choice(["x", "y", "x", "y", f"#{choices.choice([-128, -3, 1, 2, 100, 127, 128])}"])
    first, second = any_term(choices, depth - 1), any_term(choices, choices.randrange(depth))
    opcode = choices.choice(["add", "subtract", "multiply", "maximum", "minimum", "abs", "negate", "select"])
    operands = {"abs": first, "negate": first, "select": f"less, {first}, {second}"}.get(opcode, f"{first}, {second}")
    return f"{opcode}({operands})"


@pytest.mark.parametrize("seed", range(30))
def test_any_expression_agrees_with_the_interpreter(seed):
    choices = random.Random(seed)
    t, result = choices.choice(["pred", "pred", "u8", "s8"]), choices.choice(["u8", "s8", "u16", "f16", "pred"])
    body = f"""less = compare(a, b), direction=LT v = {any_term(choices, 3)} w = reverse(v), dimensions={{0}}
        greater = compare(w, {any_term(choices, 1)}), direction=GT r = tuple(greater, {result}[N] convert(v))"""
    checked(expression(t, body), *every_pair(t))


@pytest.mark.parametrize(("t", "is_converted"), [("s32", False), ("s8", True)])
def test_an_iota_is_counted_in_the_wider_type_unless_it_wraps(t, is_converted):
    text = program(f"i = {t}[3,300] iota(), iota_dimension=1 r = s64[3,300] convert(i)")
    assert ("convert" in checked(text).emit("loops")) == is_converted
