import _thread
import doctest
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from programs import counted_loop, program
from runtime.programs import SCALE, echo, in_background, infeed
from runtime.test_feeds import bits, random_bits

import fusewright as fw
from fusewright.backends.cuda.simulated import open_simulator
from fusewright.backends.gpu import arrays

X = np.float32([1, 2, 3, 4])
FLIP_AND_ADD = "a = f32[4] parameter(0)\nb = f32[4] parameter(1)\nf = reverse(b), dimensions={0}\nROOT r = add(a, f)"


@pytest.fixture
def client(target):
    with fw.Client(target) as client:
        yield client


def test_results_are_where_the_arguments_are(client):
    square = client.compile(SCALE)
    assert type(square(X)) is np.ndarray
    on_device = square(square(client.put(X)))
    assert (type(on_device), on_device.dtype, on_device.shape) == (arrays.DeviceArray, np.float32, (4,))
    np.testing.assert_array_equal(on_device.block_until_ready(), X**4)
    np.testing.assert_array_equal(fw.compile(SCALE)(on_device), X**8)


def test_tuples_of_device_arrays_mix_with_host_values(client):
    text = "t = (f32[4], s8[0]) parameter(0)\ns = f32[] parameter(1)\nx = get-tuple-element(t), index=0\n"
    text += "b = f32[4] broadcast(s), dimensions={}\nROOT r = tuple(multiply(x, b), t)"
    scaled, (same, empty) = client.compile(text)(client.put((X.astype(">f4")[::-1], np.int8([]))), 2.0)
    assert [np.asarray(x).tolist() for x in (scaled, same, empty)] == [[8, 6, 4, 2], [4, 3, 2, 1], []]


def test_a_device_array_of_the_wrong_type_is_refused(client):
    with pytest.raises(fw.Error, match=r"parameter 0 \('x'\) must be f32\[4\], but got s32\[4\]"):
        client.compile(SCALE)(client.put(np.zeros(4, np.int32)))


def test_donation(client):
    step = client.compile(FLIP_AND_ADD, donate=0)
    given = client.put(X)
    result = step(given, X)
    assert result.__cuda_array_interface__["data"] == given.__cuda_array_interface__["data"]
    np.testing.assert_array_equal(step(result, result), [10] * 4)
    np.testing.assert_array_equal(result, [5] * 4)


def test_the_cuda_array_interface(client):
    interface = client.put(np.zeros((2, 3), np.int16)).__cuda_array_interface__
    pointer, is_read_only = interface.pop("data")
    assert pointer and not is_read_only
    assert interface == {"version": 3, "shape": (2, 3), "typestr": "<i2", "strides": None, "stream": None}


def test_dlpack_shares_memory_and_keeps_it_alive():
    array = fw.Client("cuda-sim").put(X)
    shared = np.from_dlpack(array)
    assert (
        shared.ctypes.data == array.__cuda_array_interface__["data"][0] != np.from_dlpack(array, copy=True).ctypes.data
    )
    regions = len(open_simulator(0).memory.regions)
    del array
    assert shared.tolist() == X.tolist() and len(open_simulator(0).memory.regions) == regions
    del shared
    assert len(open_simulator(0).memory.regions) == regions - 1


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.bool_])
def test_jax_takes_an_array_by_dlpack(client, dtype):
    jax = pytest.importorskip("jax")
    array = client.put(X.astype(dtype))
    if array.__dlpack_device__()[0] != 1 and jax.default_backend() != "gpu":
        pytest.skip("needs JAX on a real GPU")
    np.testing.assert_array_equal(np.asarray(jax.dlpack.from_dlpack(array)), X.astype(dtype), strict=True)


def test_calls_leave_no_memory_behind():
    memory = open_simulator(0).memory
    gc.collect()
    before = len(memory.regions)
    executable = fw.compile(
        program("x = f32[4] parameter(0)\nr = add(x, f32[4] constant({1,2,4,8}))"), target="cuda-sim"
    )
    for _ in range(5):
        executable(X)
    del executable
    gc.collect()
    assert len(memory.regions) == before


@pytest.mark.parametrize(
    "shape",
    [
        *("pred[]", "u32[3]", "f32[128,64]", "f32[2,2,3]", "s32[2,2,3,2]", "f32[80,100,8,128]", "(u32[3], pred[])"),
        *("()", "(f32[40,100,8,128], s32[])", "f32[0,3]", "((), (bf16[3], (c64[2], s8[0])), f64[])"),
    ],
)
def test_a_fed_value_comes_through_bit_for_bit(client, shape):
    value = random_bits(fw.parse_shape(shape))
    client.transfer_to_infeed(value)
    assert bits(client.compile(infeed(shape))()) == bits(value)
    client.transfer_to_infeed(value)
    client.compile(echo(shape))(1)
    assert bits(client.transfer_from_outfeed(timeout=0)) == bits(value)


@pytest.mark.parametrize("layout", ["{0,1,2}", "{2,1,0}"])
def test_layouts_change_no_fed_value(client, layout):
    value = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    executable = client.compile(infeed(f"f32[2,2,3]{layout}"))
    for given in (np.asfortranarray(value), value, value.astype(">f4")):
        client.transfer_to_infeed(given)
        assert bits(executable()) == bits(value)


def test_a_running_program_is_fed_in_order(client):
    running = in_background(client.compile(echo("s32[]")), 20)
    for n in range(20):
        client.transfer_to_infeed(np.int32(n))
        assert client.transfer_from_outfeed(timeout=60) == n
    running.result(60)


def test_a_wrong_entry_is_kept(client):
    client.transfer_to_infeed(X)
    with pytest.raises(fw.Error, match=r"needs s32\[2\], but the next entry is f32\[4\]"):
        client.compile(infeed("s32[2]"))()
    assert bits(client.peek_infeed()) == bits(client.drop_infeed()) == bits(X)


def test_a_custom_call_runs_on_the_host_and_a_branch_is_taken_there(client, monkeypatch):
    monkeypatch.setattr("fusewright.runtime.custom_calls._REGISTERED", {})
    fw.register_custom_call("double", lambda x: 2 * x)
    text = """
        call { x = f32[4] parameter(0) r = f32[4] custom-call(x), custom_call_target="double" }
        flip { x = f32[4] parameter(0) r = reverse(x), dimensions={0} }
        ENTRY main {
          n = s32[] parameter(0)
          x = f32[4] parameter(1)
          r = f32[4] conditional(n, x, x), branch_computations={call, flip}
        }"""
    executable = client.compile(text)
    assert [executable(n, X).tolist() for n in (1, -1, 2)] == [[4, 3, 2, 1]] * 3
    assert executable(0, X).tolist() == [2, 4, 6, 8]


def test_threads_share_an_executable(client):
    text = "x = f32[70001] parameter(0)\nr = reduce(x, f32[] constant(0)), dimensions={0}, to_apply=add_f32"
    executable = client.compile(program(text))
    with ThreadPoolExecutor(8) as pool:
        sums = list(pool.map(lambda n: executable(np.full(70001, n, np.float32)), range(8)))
    assert sums == [70001 * n for n in range(8)]


def test_ctrl_c_ends_an_endless_loop(client):
    loop = counted_loop("s32[]", 3, "d = get-tuple-element(s), index=1\nr = tuple(add(i, d), d)")
    entry = "d = s32[] parameter(0)\nr = while(tuple(s32[] constant(0), d)), condition=test, body=body"
    executable = client.compile(program(entry, loop))
    assert executable(1)[0] == 3
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, _thread.interrupt_main).start()
        executable(0)
    assert executable(2)[0] == 4


def test_code_from_the_cache_runs(client):
    text = (
        "a = f32[4,4] parameter(0)\nd = dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}\nROOT r = abs(d)"
    )
    x = np.outer(X, -X[::-1])
    client.compile(text)
    again = client.compile(text)
    assert again.was_cached and not client.compile(text, tf32=True).was_cached
    np.testing.assert_array_equal(again(x), abs(x @ x))


def test_a_device_that_is_not_there(target):
    with pytest.raises(fw.Error, match="there is no device 99"):
        fw.compile(SCALE, target=target, device=99)(X)
    with pytest.raises(fw.Error, match="there is no device 99"):
        fw.Client(target, device=99).put(X)


def test_the_pages_examples():
    page = Path(__file__).parents[2] / "docs" / "cuda.md"
    results = doctest.testfile(str(page), module_relative=False, optionflags=doctest.ELLIPSIS)
    assert results.attempted and not results.failed
