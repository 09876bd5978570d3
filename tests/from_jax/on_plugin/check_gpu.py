"""The plug-in on the GPU that FUSEWRIGHT_TARGET names, as two devices. With MOCK_DRIVER set, `cuda` gets the mock."""

import gc
import os
import pickle
import sys
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.sharding import Mesh, NamedSharding

from fusewright.api.targets import find_device
from fusewright.backends.gpu.interface import free_dropped

TARGET, NUMBER = os.environ["FUSEWRIGHT_TARGET"], int(os.environ.get("FUSEWRIGHT_DEVICE", 0))
X = np.float32([1, 2, 3, 4])

jax.config.update("jax_num_cpu_devices", 2)
increment = jax.jit(lambda x: x + 1)
increment_in_place = jax.jit(lambda x: x + 1, donate_argnums=0)

MOCK = None
if os.environ.get("MOCK_DRIVER"):
    from backends.cuda.mock_driver import MockDriver, Tensor, bindings

    from fusewright.backends.cuda import cublas

    MOCK = sys.modules["cuda.bindings.driver"] = MockDriver()
    cublas.load_library = MOCK.cublas
GPU = find_device(TARGET, NUMBER).open()


@pytest.fixture
def asked(monkeypatch):
    """How often the GPU has been asked to copy or to wait."""
    counts = Counter()
    for name in ("upload", "download", "copy", "synchronize"):
        method = getattr(GPU, name)
        monkeypatch.setattr(GPU, name, lambda *args, name=name, method=method: counts.update([name]) or method(*args))
    return counts


def test_the_device_is_the_card():
    device = jax.devices("gpu")[0]
    assert (device, device.platform, repr(device)) == (
        jax.devices()[0],
        "cpu",
        f"FusewrightDevice(id=0, on={GPU.name})",
    )
    assert device.device_kind == GPU.kind != "fusewright"
    assert device.memory_stats()["bytes_limit"] == GPU.memory_bytes


def test_the_algorithms_of_a_gpus_dots_are_taken():
    assert jnp.dot(X, X, precision=jax.lax.DotAlgorithmPreset.F16_F16_F32) == 30


def test_a_program_that_cannot_fit_exhausts_resources_and_names_its_line():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"RESOURCE_EXHAUSTED: .* 4\.0 TiB .*check_gpu\.py:\d+"):
        jax.jit(lambda: jnp.zeros((1 << 20, 1 << 20), "float32"))()


def test_calls_neither_copy_nor_wait_and_donation_keeps_the_memory(asked):
    step, count = jax.jit(lambda x, y: (x + y, -y), donate_argnums=0), jax.jit(lambda: jnp.arange(4.0))
    x, y = step(jax.device_put(X), count())
    asked.clear()
    address = x.unsafe_buffer_pointer()
    for _ in range(3):
        old, (x, y) = x, step(x, count())
    x.copy_to_host_async()
    assert (asked, old.is_deleted(), x.unsafe_buffer_pointer()) == ({}, True, address)
    for wait in (lambda: x.block_until_ready(), lambda: jax.block_until_ready([x, y])):
        asked.clear()
        wait()
        assert (asked, x.is_ready()) == ({"synchronize": 1}, True)
    assert x.tolist() == x.tolist() == [1, 6, 11, 16] and asked["download"] == 1
    with pytest.raises(RuntimeError, match="deleted"):
        np.asarray(old)


def test_a_copy_on_the_host_holds_nothing_on_the_device():
    x = increment(X)
    snapshot, address = jax.device_get(x), x.unsafe_buffer_pointer()
    y = increment_in_place(x)
    assert (x.is_deleted(), y.unsafe_buffer_pointer(), snapshot.tolist()) == (True, address, [2, 3, 4, 5])
    assert pickle.loads(pickle.dumps(y)).tolist() == [3, 4, 5, 6] and not snapshot.flags.writeable


def test_threads_read_one_array():
    arrays = [increment(X * n) for n in range(20)]
    with ThreadPoolExecutor(4) as pool:
        for seen in pool.map(lambda _: [x.tolist() for x in arrays], range(4)):
            assert seen == [(X * n + 1).tolist() for n in range(20)]


def test_a_guard_sees_transfers():
    x = increment(X)
    with jax.transfer_guard("disallow"):
        y = increment(x)
        with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed device-to-host"):
            y.tolist()


def test_host_memory_is_the_hosts(asked):
    on_host = increment(X).sharding.with_memory_kind("pinned_host")
    for x in (jax.device_put(increment(X), on_host), jax.jit(lambda x: x + 1, out_shardings=on_host)(X)):
        asked.clear()
        assert (np.asarray(x).ctypes.data, x.tolist(), asked) == (x.unsafe_buffer_pointer(), [2, 3, 4, 5], {})
        assert increment(jax.device_put(x, on_host.with_memory_kind("device"))).tolist() == [3, 4, 5, 6]


def test_what_only_the_cpu_has_runs_on_the_host(capsys):
    def function(x):
        jax.debug.print("{}", x, ordered=True)
        return jnp.linalg.eigvals(jnp.diag(jax.pure_callback(np.square, x, x)))

    assert (jax.jit(function)(X).tolist(), capsys.readouterr().out) == ([1, 4, 9, 16], "[1. 2. 3. 4.]\n")


def test_one_function_may_run_on_the_cpu():
    on_cpu = jax.jit(lambda x: x + 1, donate_argnums=0, compiler_options={"target": "cpu", "device": 0})
    snapshot = np.asarray(x := on_cpu(increment(X)))
    assert (increment(on_cpu(x)).tolist(), snapshot.tolist()) == ([5, 6, 7, 8], [3, 4, 5, 6])


def test_a_serialized_program_keeps_its_results_on_the_device(asked):
    loaded = deserialize_and_load(*serialize(increment.lower(X).compile()), execution_devices=jax.devices()[:1])
    y = loaded(loaded(jax.device_put(X)))
    assert not asked["download"] and y.tolist() == [3, 4, 5, 6]


@pytest.mark.parametrize("spec", [P(), P("a")], ids=str)
def test_several_devices_share_the_gpu(asked, spec):
    data = jax.device_put(X, NamedSharding(Mesh(jax.devices(), "a"), spec))
    step = jax.jit(lambda total, data: total + data, donate_argnums=0)
    total = step(increment(data), data)
    asked.clear()
    total = step(total, data)
    assert (asked, total.sharding.spec) == ({}, spec)
    assert (total.tolist(), increment_in_place(data).tolist()) == ([4, 7, 10, 13], [2, 3, 4, 5])
    assert total.sum().item() == 34
    assert increment(last := total.addressable_shards[1].data).tolist()[-2:] == [11, 14] and last[-1] == 13


def test_dlpack_with_the_host():
    given = X.copy()
    for copy in (None, False, True):
        x = increment_in_place(jnp.from_dlpack(given, copy=copy))
        assert (np.from_dlpack(x, device="cpu").tolist(), given.tolist()) == ([2, 3, 4, 5], [1, 2, 3, 4])


def test_what_is_exported_is_never_overwritten():
    x = increment(X)
    shared = jnp.from_dlpack(x)
    assert (increment_in_place(x).tolist(), shared.tolist()) == ([3, 4, 5, 6], [2, 3, 4, 5])


if TARGET == "cuda":

    def test_an_array_on_cuda_is_taken_and_given_where_it_lies(asked):
        ours = find_device(TARGET, NUMBER).put(X)
        asked.clear()
        x = jnp.from_dlpack(ours)
        again = jnp.from_dlpack(x, copy=False)
        assert x.unsafe_buffer_pointer() == again.unsafe_buffer_pointer() == ours.address
        assert x.__dlpack_device__() == (2, NUMBER) and set(asked) == {"synchronize"}
        for copied in (jnp.from_dlpack(ours, copy=True), jnp.array(ours)):
            assert copied.unsafe_buffer_pointer() != ours.address and copied.tolist() == X.tolist()
        assert (increment_in_place(x).tolist(), np.asarray(ours).tolist()) == ([2, 3, 4, 5], X.tolist())


if MOCK:

    def test_a_tensor_is_kept_for_as_long_as_its_array():
        tensor = Tensor(MOCK, X.astype(jnp.bfloat16), gpu=NUMBER)
        x, alive = jnp.from_dlpack(tensor), weakref.ref(tensor)
        del tensor
        gc.collect()
        assert (x.dtype, x.tolist(), alive() is None) == (jnp.bfloat16, X.tolist(), False)
        del x
        gc.collect()
        free_dropped()
        increment(X)  # jaxlib has its own list of what is to go
        assert alive() is None

    @pytest.mark.parametrize("view", [np.transpose, lambda x: x[1:]])
    def test_a_tensor_that_kernels_cannot_read_is_copied(view):
        tensor = Tensor(MOCK, np.arange(6, dtype=np.float32).reshape(2, 3), view, gpu=NUMBER)
        assert jnp.from_dlpack(tensor).tolist() == tensor.values.tolist()
        with pytest.raises(ValueError, match="requires a copy"):
            jnp.from_dlpack(tensor, copy=False)

    def test_a_tensor_on_another_gpu_is_refused():
        with pytest.raises(jax.errors.JaxRuntimeError, match="tensor is on cuda:0, but JAX runs on cuda:1"):
            jnp.from_dlpack(Tensor(MOCK, X))

    def test_the_drivers_answers_reach_jax(monkeypatch):
        x, status = increment(X), bindings.CUresult
        monkeypatch.setitem(MOCK.failures, "cuStreamQuery", status.CUDA_ERROR_NOT_READY)
        monkeypatch.setitem(MOCK.failures, "cuMemAllocFromPoolAsync", status.CUDA_ERROR_OUT_OF_MEMORY)
        monkeypatch.setitem(MOCK.failures, "cuStreamSynchronize", status.CUDA_ERROR_ILLEGAL_ADDRESS)
        assert not x.is_ready()
        with pytest.raises(
            jax.errors.JaxRuntimeError, match=r"RESOURCE_EXHAUSTED: .*cuda:1 is out of memory for 40,000"
        ):
            jax.device_put(np.zeros(10_000, np.float32))
        for wait in (x.block_until_ready, x.tolist):
            with pytest.raises(jax.errors.JaxRuntimeError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
                wait()
