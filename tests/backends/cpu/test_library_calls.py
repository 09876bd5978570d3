"""What a CPU's kernels spare LLVM: library functions that they seldom need, and the analysis of short loops."""

import re

import numpy as np
import pytest
from programs import arguments, checked, program

import fusewright as fw

OPS = ("sine", "cosine", "exponential", "log-plus-one")


def functions_of(size, count, dtype="f32"):
    """Each of `count` arrays gets every op."""
    lines = [f"x{n} = {dtype}[{size}] parameter({n})\na{n} = abs(x{n})" for n in range(count)]
    lines += [f"r{n}.{op} = {op}(a{n})" for n in range(count) for op in OPS]
    return program("\n".join([*lines, f"r = tuple({', '.join(f'r{n}.{op}' for n in range(count) for op in OPS)})"]))


def calls(text, **options):
    return re.findall(r"call .*@(?:sin|cos|exp|log1p)\.", fw.compile(text, **options).emit("llvm"))


@pytest.mark.parametrize("ftz", [False, True])
@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("size", [1, 11])
def test_a_called_function_gives_the_bits_of_one_that_is_spelt_out(size, dtype, ftz):
    long, short = functions_of(size, 4, dtype), functions_of(size, 1, dtype)
    args = arguments(long)
    assert calls(long, ftz=ftz)
    called = checked(long, *args, tolerance=1e-6, ftz=ftz)
    args[0][0] = 1e30  # which takes the slow path of the angles
    for got, wanted in zip(called(*args), fw.compile(short, ftz=ftz)(args[0])):
        np.testing.assert_array_equal(got, wanted)


def test_ops_of_one_argument_share_a_call():
    assert len(calls(functions_of(8, 4), arch="haswell")) == 4


@pytest.mark.parametrize(("size", "count"), [(8, 1), (1024, 4)])
def test_a_short_kernel_or_a_long_loop_calls_nothing(size, count):
    assert not calls(functions_of(size, count), arch="haswell", threads=1)


@pytest.mark.parametrize(("size", "is_hidden"), [(32, True), (1024, False)])
def test_only_a_short_loop_hides_its_counter(size, is_hidden):
    text = fw.compile(functions_of(size, 1), arch="haswell", threads=1).emit("llvm")
    assert ("@llvm.expect." in text) == is_hidden
