import doctest
import gc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from programs import program

import fusewright as fw
from fusewright.backends.cuda.simulated import open_simulator
from fusewright.backends.gpu.interface import free_dropped

X = np.float32([1, 2, 3, 4])


def live_allocations():
    gc.collect()
    free_dropped()
    open_simulator(0).synchronize()
    return len(open_simulator(0).memory.regions)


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
    regions = live_allocations()
    del array
    assert shared.tolist() == X.tolist() and live_allocations() == regions
    del shared
    assert live_allocations() == regions - 1


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.bool_])
def test_jax_takes_an_array_by_dlpack(client, dtype):
    jax = pytest.importorskip("jax")
    array = client.put(X.astype(dtype))
    if array.__dlpack_device__()[0] != 1 and jax.default_backend() != "gpu":
        pytest.skip("needs JAX on a real GPU")
    np.testing.assert_array_equal(np.asarray(jax.dlpack.from_dlpack(array)), X.astype(dtype), strict=True)


def test_calls_leave_no_memory_behind():
    before = live_allocations()
    executable = fw.compile(
        program("x = f32[4] parameter(0)\nr = add(x, f32[4] constant({1,2,4,8}))"), target="cuda-sim"
    )
    for _ in range(5):
        executable(X)
    del executable
    assert live_allocations() == before


def test_the_pages_examples():
    page = Path(__file__).parents[3] / "docs" / "cuda.md"
    results = doctest.testfile(str(page), module_relative=False, optionflags=doctest.ELLIPSIS)
    assert results.attempted and not results.failed
