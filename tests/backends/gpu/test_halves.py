"""f16 and bf16 by the hardware's instructions have the values that the interpreter gives."""

import re

import numpy as np
import pytest
from backends.vulkan.reduced import reduce_features
from programs import program

import fusewright as fw
from fusewright.backends.vulkan.discovery import physical_device

COUNT = 1 << 16


def assert_same_bits(text, *args, **options):
    """But for which NaN it is."""
    executable = fw.compile(text, **options)
    for got, wanted in zip(executable(*args), fw.compile(text, target="interpreter")(*args), strict=True):
        bits = f"u{wanted.itemsize}"
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(*(np.where(x != x, 1, x.view(bits)) for x in (got, wanted)))
            np.testing.assert_array_equal(got != got, wanted != wanted)
    return executable


def every_value(t):
    return np.arange(COUNT, dtype=np.uint16).view(fw.parse_shape(f"{t}[]").dtype.numpy)


def multiply_add(t):
    return program(
        "".join(f"{x} = {t}[{COUNT}] parameter({n})\n" for n, x in enumerate("xyz")) + "r = add(multiply(x, y), z)"
    )


@pytest.mark.parametrize("t", ["f16", "bf16"])
def test_arithmetic_rounds_after_each_op(target, t):
    text = program(f"""
        x = {t}[{COUNT}] parameter(0)
        y = {t}[{COUNT}] parameter(1)
        c = {t}[{COUNT}] broadcast({t}[] constant(-0.3)), dimensions={{}}
        r = tuple(add(x, y), subtract(x, y), multiply(x, y), subtract(multiply(x, c), y), maximum(add(x, c), y))
    """)
    x = every_value(t)
    for y in (x, -x, np.roll(x, 1), np.random.default_rng(0).permutation(x)):
        assert_same_bits(text, x, y, target=target)


@pytest.mark.parametrize("t", ["f16", "bf16"])
def test_conversions_at_and_beside_every_tie(target, t):
    x = every_value(t)
    low, high = (each.astype(np.float32).view(np.uint32).astype(np.int64) for each in (x, np.roll(x, -1)))
    wide = ((low + high) // 2 + np.array([[-1], [0], [1]])).astype(np.uint32).view(np.float32)
    wide[:, 0], wide[:, 0x7BFF] = ([np.nextafter(n, 0), n, np.nextafter(n, 2 * n)] for n in np.float32([2**-25, 65520]))
    text = program(f"""
        x = {t}[{COUNT}] parameter(0)
        w = f32[3,{COUNT}] parameter(1)
        n = {t}[3,{COUNT}] convert(w)
        r = tuple(f32[{COUNT}] convert(x), n, f32[3,{COUNT}] convert(n))
    """)
    assert_same_bits(text, x, wide, target=target)


@pytest.mark.parametrize(
    ("t", "options", "count"),
    [
        ("f16", {"arch": "sm_75", "ftz": True}, 16),
        ("bf16", {"arch": "sm_80"}, 16),
        ("bf16", {"arch": "sm_75"}, 0),
        ("bf16", {"arch": "sm_80", "ftz": True}, 0),
    ],
)
def test_cuda_multiplies_and_adds_in_the_narrow_type(t, options, count):
    ptx = fw.compile(multiply_add(t), target="cuda", **options).emit("ptx")
    assert len(re.findall(rf"fma\.rn\.{t}", ptx)) == count
    assert not (count and re.search(r"\.f32", ptx))


@pytest.mark.parametrize("target", ["vulkan"], indirect=True)
@pytest.mark.parametrize(
    "lacks",
    [{}, {"float16": False}, {"rounds_to_even": (32, 64)}, {"never_flushes": False, "preserves_subnormals": ()}],
)
def test_vulkan_converts_f16_itself_if_it_can_be_held_to_ieee(target, monkeypatch, lacks):
    reduce_features(monkeypatch, **lacks)
    spirv = fw.compile(multiply_add("f16"), target=target).emit("spirv")
    assert ("OpFConvert %half" in spirv) == (not lacks and physical_device(0).features.float16)


@pytest.mark.parametrize("target", ["vulkan"], indirect=True)
@pytest.mark.parametrize(("wide", "narrow"), [("f32", "f16"), ("f64", "f32")])
def test_vulkan_hides_a_rounding_from_a_driver_that_would_undo_it(target, monkeypatch, wide, narrow):
    reduce_features(monkeypatch, optimises_wrongly=False)
    text = program(f"x = {wide}[1] parameter(0)\nr = tuple({wide}[1] convert({narrow}[1] convert(x)))")
    executable = assert_same_bits(text, np.full(1, 0.1, fw.parse_shape(f"{wide}[]").dtype.numpy), target=target)
    _, between, _ = executable.emit("spirv").split("OpFConvert")
    assert "OpIAdd" in between
