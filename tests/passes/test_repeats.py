"""Stages and kernels that differ only in their buffers are lowered once, and those that differ otherwise are not."""

import numpy as np
import pytest

import fusewright as fw
from fusewright.passes.lower import repeats

DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def counted(monkeypatch, name):
    calls, function = [], getattr(repeats, name)
    monkeypatch.setattr(repeats, name, lambda *args: calls.append(1) or function(*args))
    return calls


def agrees(text, **options):
    module, random = fw.parse(text), np.random.default_rng(0)
    args = [random.normal(size=each.shape.dims).astype(np.float32) / 4 for each in module.entry.parameters]
    expected = fw.compile(module, target="interpreter")(*args)
    np.testing.assert_allclose(fw.compile(module, cache=False, **options)(*args), expected, rtol=1e-4, atol=1e-5)


def test_more_equal_layers_need_no_more_lowering(monkeypatch):
    lowered, merged, counts = counted(monkeypatch, "lower_stage"), counted(monkeypatch, "_merge"), []
    for layers in (4, 12):
        lines = ["x0 = f32[64,64] parameter(0)"]
        for n in range(layers):
            lines += [f"d{n} = dot(f32[64,64] parameter({n + 1}), x{n}), {DOT}", f"x{n + 1} = add(tanh(d{n}), x{n})"]
        agrees("\n".join(lines), threads=2, donate=0)
        counts.append((len(lowered), len(merged)))
        lowered.clear(), merged.clear()
    assert counts[0] == counts[1]


@pytest.mark.parametrize(("layers", "is_shared"), [(2, False), (9, True)])
def test_a_kernel_that_many_layers_share_among_threads_is_launched_by_one_function(layers, is_shared):
    lines = ["x0 = f32[128,128] parameter(0)", "w = f32[128,128] parameter(1)"]
    for n in range(layers):
        lines += [f"d{n} = dot(w, x{n}), {DOT}", f"x{n + 1} = opt-barrier(logistic(d{n}))"]
    agrees(text := "\n".join(lines), threads=2)
    assert ("@launch." in fw.compile(text, threads=2).emit("llvm")) == is_shared


def test_layers_that_differ_in_their_constant_weights_are_lowered_once(monkeypatch):
    lowered, lines = counted(monkeypatch, "lower_stage"), ["x = f32[40] parameter(0)"]
    for n in range(3):
        weights = f"f32[40] constant({{{', '.join(str(n + k / 8) for k in range(40))}}})"
        lines += [f"w{n} = {weights}", f"y{n} = multiply(x, w{n})"]
    agrees("\n".join([*lines, "ROOT t = tuple(y0, y1, y2)"]))
    assert len(lowered) == 1


def table(first):
    return f"f32[4] constant({{{first}, 2, 3, 4}})"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("subtract(x, y)", "subtract(y, x)"),
        ("multiply(x, x)", "multiply(x, y)"),
        ("subtract(sine(x), multiply(x, y))", "subtract(sine(x), multiply(y, y))"),
        (f"add(x, {table(1)})", f"add(x, {table(5)})"),
        ("add(x, f32[4] constant({1, 1, 1, 1}))", "add(x, f32[4] constant({2, 2, 2, 2}))"),
        ("slice(z), slice={[0:4]}", "slice(z), slice={[1:5]}"),
    ],
)
def test_stages_that_are_nearly_alike_keep_their_own_values(first, second):
    parameters = "x = f32[4] parameter(0)\ny = f32[4] parameter(1)\nz = f32[5] parameter(2)"
    for without in ((), "fuse"):
        agrees(f"{parameters}\na = {first}\nb = {second}\nROOT t = tuple(a, b)", without=without)
