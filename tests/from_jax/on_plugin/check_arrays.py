"""Buffers: how they come and go, and who may overwrite them."""

import copy
import ctypes
import gc
import pickle
import sys
import tracemalloc
import weakref

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

NARROW = """bfloat16 int2 uint2 int4 uint4 float4_e2m1fn float8_e3m4 float8_e4m3 float8_e4m3b11fnuz float8_e4m3fn
    float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"""
NARROW += " float6_e2m3fn float6_e3m2fn float8_e5m3fnu" * hasattr(jnp, "float8_e5m3fnu")
DTYPES = [*map(np.dtype, "?bBhHiIlLefdFD"), *(np.dtype(getattr(ml_dtypes, name)) for name in NARROW.split())]
GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)

increment = jax.jit(lambda x: x + 1)
increment_in_place = jax.jit(lambda x: x + 1, donate_argnums=0)


def put(values=(1, 2, 3)):
    return jax.device_put(np.array(values, np.float32))


def test_the_platform_is_the_cpu_to_all_who_ask():
    (device,) = jax.devices()
    assert (jax.default_backend(), device.platform, jax.export.default_export_platform()) == ("cpu", "cpu", "cpu")
    assert jax.local_devices() == jax.devices("fusewright") == jax.devices("cpu") == [device]
    assert (device.device_kind, device.id, device.process_index) == ("fusewright", 0, 0)
    assert (str(device), repr(device)) == ("cpu:0", "FusewrightDevice(id=0)")
    with jax.default_device("cpu"):
        assert increment(put()).devices() == {device}


def test_every_element_type_goes_through_a_program():
    given = [np.array([[1, 1, 0], [0, 1, 1]]).astype(dtype) for dtype in DTYPES]
    with jax.enable_x64():
        results = jax.jit(lambda arrays: [x.T for x in arrays])(jax.device_put(given))
    for result, x in zip(results, given, strict=True):
        assert (result.dtype, np.asarray(result).tobytes()) == (x.dtype, x.T.tobytes())


@pytest.mark.parametrize(
    "x",
    [GRID.T, GRID[::-1, 1:, ::2], np.broadcast_to(GRID[0, 0], (5, 4)), GRID[:, :0], GRID[0, 0, 1], np.float32(3)],
    ids=["transposed", "reversed", "broadcast", "empty", "0-d", "scalar"],
)
def test_any_strides_are_taken(x):
    np.testing.assert_array_equal(np.asarray(jax.device_put(x)), x, strict=True)


def test_a_numpy_argument_is_copied():
    given = np.ones(3, np.float32)
    x = jax.device_put(given)
    given[:] = 7
    assert x.tolist() == [1, 1, 1]
    assert increment_in_place(given).tolist() == [8, 8, 8]
    assert given.tolist() == [7, 7, 7]


def test_numpy_gets_a_view_that_outlives_the_array():
    x = put()
    view = np.asarray(x)
    assert view.ctypes.data == x.unsafe_buffer_pointer()
    assert not view.flags.writeable
    x.delete()
    assert x.is_deleted()
    del x
    others = [put((9, 9, 9)) for _ in range(20)]
    assert view.tolist() == [1, 2, 3]
    assert others[-1].on_device_size_in_bytes() == 12


def test_copies_between_platforms(xla):
    ours = jax.devices()[0]
    there = jax.device_put(put(), xla[0])
    back = jax.device_put(increment(there), ours)
    assert (there.devices(), back.devices(), back.tolist()) == ({xla[0]}, {ours}, [2, 3, 4])


def test_a_copy_has_memory_of_its_own():
    x = put()
    for other in (jax.device_put(x, may_alias=False), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert other.devices() == x.devices()
        assert increment_in_place(other).tolist() == [2, 3, 4]
        assert x.tolist() == [1, 2, 3]


def test_memory_kinds():
    on_host = put().sharding.with_memory_kind("pinned_host")
    for moved in (jax.device_put(put(), on_host), jax.jit(lambda x: x * 1, out_shardings=on_host)(put())):
        assert (moved.sharding.memory_kind, moved.tolist()) == ("pinned_host", [1, 2, 3])


def test_dlpack_copies_nothing_either_way():
    x, given = put(), GRID.copy()
    assert np.from_dlpack(x, copy=False).ctypes.data == x.unsafe_buffer_pointer()
    for copy_it in (None, False, True):
        imported = jnp.from_dlpack(given, copy=copy_it)
        assert (imported.device, imported.tolist()) == (jax.devices()[0], given.tolist())
        assert (imported.unsafe_buffer_pointer() == given.ctypes.data) == (not copy_it)
    with pytest.raises(ValueError, match="requires a copy"):
        jnp.from_dlpack(given[0, 0, 1:], copy=False)


@pytest.mark.parametrize("copy_it", [None, False, True])
@pytest.mark.parametrize("given", [GRID.T, GRID.transpose(1, 2, 0), GRID[:, :0], GRID[0, 0, 0, ...]], ids=np.shape)
def test_dlpack_of_any_dense_layout(given, copy_it):
    imported = jnp.from_dlpack(given, copy=copy_it)
    np.testing.assert_array_equal(np.asarray(increment(imported)), given + 1, strict=True)
    np.testing.assert_array_equal(np.asarray(imported), given, strict=True)


def test_what_came_by_dlpack_is_never_overwritten_and_is_given_back():
    given = np.ones(1 << 16, np.float32)
    imported, alive = jnp.from_dlpack(given), weakref.ref(given)
    assert (increment_in_place(jnp.from_dlpack(given))[0], given[0]) == (2, 1)
    del given
    gc.collect()
    assert (alive() is not None, imported[0]) == (True, 1)
    del imported
    gc.collect()
    assert alive() is None


def test_integers_of_one_bit():
    bits = np.array([0, -1, -1]).astype(ml_dtypes.int1)
    assert np.asarray(jax.device_put(bits)).tobytes() == bits.tobytes()


def test_a_donated_array_is_overwritten_and_deleted():
    x = put()
    address = x.unsafe_buffer_pointer()
    y = increment_in_place(x)
    assert (y.unsafe_buffer_pointer(), y.tolist(), x.is_deleted()) == (address, [2, 3, 4], True)
    with pytest.raises((RuntimeError, ValueError), match="deleted"):
        increment(x)
    increment(y)
    assert y.tolist() == [2, 3, 4]


def test_donation_spares_what_another_can_see():
    x = put()
    view = np.asarray(x)
    assert increment_in_place(x).tolist() == [2, 3, 4]
    assert view.tolist() == [1, 2, 3]
    x = put()
    assert jax.jit(lambda a, b: a + b[::-1], donate_argnums=0)(x, x).tolist() == [4, 4, 4]


def test_a_large_array_is_freed_with_no_further_call():
    tracemalloc.start()
    try:
        x = jax.device_put(np.zeros(1 << 22, np.uint8))
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] > 1 << 22
        del x
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 1 << 20
    finally:
        tracemalloc.stop()


class MallocInfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")
def test_calls_leak_nothing():
    malloc_info = ctypes.CFUNCTYPE(MallocInfo)(("mallinfo2", ctypes.CDLL(None)))
    given = np.ones(3, np.float32)

    def in_use_after(calls):
        for _ in range(calls):
            np.asarray(increment_in_place(jax.device_put(increment(given), may_alias=False)))
        gc.collect()
        return malloc_info().in_use, sys.getallocatedblocks(), sys.getrefcount(given.dtype)

    before, after = in_use_after(300), in_use_after(2000)
    assert after[0] - before[0] < 2000 * 8  # the least that malloc gives is 32 bytes
    assert after[1] - before[1] < 300
    assert after[2] - before[2] < 300
