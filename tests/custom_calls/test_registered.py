import ctypes
import gc
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
from fusewright.runtime import custom_calls

C_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p))
X = np.array([1, 2, 3], np.float32)

on_each_target = pytest.mark.parametrize("target", ["cpu", "interpreter"])


@pytest.fixture(autouse=True)
def _nothing_registered(monkeypatch):
    monkeypatch.setattr(custom_calls, "_REGISTERED", {})


def program(result="f32[3]", attributes=""):
    return f'x = f32[3] parameter(0)\nr = {result} custom-call(x, negate(x)), custom_call_target="mine"{attributes}'


def floats(address):
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), [3])


def c_product():
    def product(out, ins):
        floats(out)[:] = floats(ins[0]) * floats(ins[1])

    return C_FUNCTION(product)


@on_each_target
def test_a_python_function_gets_arrays_of_its_own_and_the_config(target):
    def function(x, y, **config):
        seen.append(config)
        x *= config["scale"]
        return x, (y, 7)

    seen, x = [], X.copy()
    fw.register_custom_call("mine", function)
    config = r'{scale = 2.5e+00 : f32, "a b" = "\C3\A9\"", axes = array<i64: 1, -2>, more = {top = 0x7F800000 : f32}}'
    scaled, (negated, seven) = fw.compile(
        program("(f32[3], (f32[3], s8[]))", f", backend_config={config}"), target=target
    )(x)
    np.testing.assert_equal([scaled, negated, seven, x], [2.5 * X, -X, 7, X])
    assert seen == [{"scale": 2.5, "a b": 'é"', "axes": [1, -2], "more": {"top": np.inf}}]


@on_each_target
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, y: x[:1], r"result 0 must be f32\[3\], but got f32\[1\]"),
        (lambda x, y: x.astype(float), "must be float32"),
        (lambda x, y: None, "must return 1 array, but returned 0"),
        (lambda x, y: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_python_function_that_fails_is_an_error_at_its_place(target, function, cause):
    fw.register_custom_call("mine", function)
    with pytest.raises(fw.Error, match=f":2:12: error: custom-call 'r' to mine .*{cause}"):
        fw.compile(program(), target=target)(X)


@on_each_target
def test_an_executable_keeps_the_c_function_that_it_was_compiled_with(target):
    fw.register_custom_call("mine", c_product())
    executable = fw.compile(program(), target=target)
    fw.register_custom_call("mine", np.add)
    gc.collect()
    np.testing.assert_equal(executable(X), -X * X)


@on_each_target
def test_a_c_function_by_address_gets_a_pointer_for_each_result(target):
    @C_FUNCTION
    def swap(out, ins):
        outs = ctypes.cast(out, ctypes.POINTER(ctypes.c_void_p))
        floats(outs[0])[:], floats(outs[1])[:] = floats(ins[1]), floats(ins[0])

    fw.register_custom_call("mine", ctypes.cast(swap, ctypes.c_void_p).value)
    np.testing.assert_equal(fw.compile(program("(f32[3], f32[3])"), target=target)(X), (-X, X))


def test_cached_code_calls_whatever_is_registered_when_it_is_loaded(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path))
    fw.register_custom_call("mine", np.add)
    for _ in range(2):  # the first compilation may import more of the compiler, which is part of the key
        fw.compile(program())
    for function, expected in ((c_product(), -X * X), (np.subtract, 2 * X)):
        fw.register_custom_call("mine", function)
        executable = fw.compile(program())
        assert executable.was_cached
        np.testing.assert_equal(executable(X), expected)
    custom_calls._REGISTERED.clear()
    with pytest.raises(fw.Error, match=r":2:12: .* unknown target 'mine'"):
        fw.compile(program())


@pytest.mark.parametrize(("attribute", "count"), [("true", 2), ("false", 0)])
def test_only_a_call_with_side_effects_runs_though_unused(attribute, count):
    seen = []
    fw.register_custom_call("mine", lambda: seen.append(1))
    call = f'() custom-call(), custom_call_target="mine", custom_call_has_side_effect={attribute}'
    fw.compile(f"a = {call}\nb = {call}\nr = s32[] constant(1)")()
    assert len(seen) == count


def test_calls_that_differ_only_in_their_config_are_not_shared():
    fw.register_custom_call("mine", lambda n: np.int32(n))
    first, second = (f's32[] custom-call(), custom_call_target="mine", backend_config={{n = {n}}}' for n in (1, 2))
    assert fw.compile(f"a = {first}\nb = {second}\nr = tuple(a, b)")() == (1, 2)


@pytest.mark.parametrize(
    ("name", "function", "cause"),
    [
        ("", np.add, "not empty"),
        ("Sharding", np.add, "built in"),
        ("lapack_sgetrf_ffi", np.add, "built in"),
        ("mine", "add", "needs a Python function"),
        ("mine", C_FUNCTION(), "address 0"),
    ],
)
def test_what_cannot_be_registered(name, function, cause):
    with pytest.raises(fw.Error, match=cause):
        fw.register_custom_call(name, function)


def test_the_example_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "custom-calls.md").read_text()
    exec(page.partition("```python")[2].partition("```")[0])
    assert "scaled_sum" in custom_calls._REGISTERED


@on_each_target
def test_a_python_function_gets_bytes_but_no_token(target):
    fw.register_custom_call("mine", lambda x: x + 1)
    text = 'x = u8[2] parameter(0)\nr = u8[2] custom-call(after-all(), x), custom_call_target="mine"'
    np.testing.assert_array_equal(fw.compile(text, target=target)(np.uint8([1, 2])), [2, 3])
