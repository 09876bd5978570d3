import _thread
import doctest
import gc
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from programs import checked, program
from runtime.programs import SCALE, in_new_process

import fusewright as fw
from fusewright.backends.gpu.interface import free_dropped
from fusewright.backends.vulkan import api, commands, staging
from fusewright.backends.vulkan.driver import open_gpu

X = np.float32([1, 2, 3, 4])
FLIP = "x = s32[1000] parameter(0)\nf = reverse(x), dimensions={0}\nROOT r = add(f, x)"


@pytest.fixture
def calls(target, monkeypatch):
    """How often each of Vulkan's functions has been called."""
    gc.collect()
    free_dropped()
    open_gpu(0).synchronize()
    functions, counts = open_gpu(0).queue.api, Counter()

    def counted(name, function):
        return lambda *args: (counts.update([name]), function(*args))[1]

    for name in api.SIGNATURES:
        monkeypatch.setattr(functions, name, counted(name, getattr(functions, name)))
    return counts


@pytest.mark.parametrize("on_device", [True, False])
def test_a_steady_loop_of_calls_records_no_kernel_and_allocates_nothing(client, calls, on_device):
    step, x = client.compile(FLIP), np.arange(1000, dtype=np.int32)
    x = client.put(x) if on_device else x
    for n in range(20):
        if n == 10:
            calls.clear()
        x = step(x)
    assert calls["QueueSubmit"] == (10 if on_device else 30)
    assert calls["CmdDispatch"] == calls["AllocateMemory"] == 0
    # A download takes the upload's staging memory only if the device has finished with it, so it has two places.
    assert calls["BeginCommandBuffer"] <= (0 if on_device else 2)
    assert set(np.asarray(x)) == {999 << 19}


def test_a_call_on_the_device_does_not_wait(client, calls):
    square, x = client.compile(SCALE), client.put(X)
    square(x).block_until_ready()
    calls.clear()
    y = square(x)
    assert calls == {"QueueSubmit": 1}
    np.testing.assert_array_equal(y, X * X)


@pytest.mark.parametrize(("second", "barriers"), [("x", 0), ("a", 1)])
def test_barriers_stand_only_between_steps_that_depend(client, calls, second, barriers):
    text = "x = f32[64,64] parameter(0)\na = sort(x), dimensions={0}, to_apply=lt_f32\n"
    text += f"b = sort({second}), dimensions={{1}}, to_apply=gt_f32\nr = tuple(a, b)"
    executable, x = client.compile(program(text)), client.put(np.zeros((64, 64), np.float32))
    calls.clear()
    executable(x)
    assert (calls["CmdDispatch"], calls["CmdPipelineBarrier"]) == (2, 1 + barriers)


def test_more_sets_of_addresses_than_recordings_are_kept_for(client, monkeypatch):
    monkeypatch.setattr(commands, "_KEPT_RECORDINGS", 3)
    square, arrays = client.compile(SCALE), [client.put(X + n) for n in range(8)]
    for _ in range(2):
        np.testing.assert_array_equal([square(x) for x in arrays], [(X + n) ** 2 for n in range(8)])


def test_more_arrays_than_push_constants_hold(target, calls):
    count = open_gpu(0).queue.physical.features.push_constant_bytes // 8 + 1
    lines = [f"x{n} = s32[{n + 1}] parameter({n})" for n in range(count)]
    joined = f"c = concatenate({', '.join(f'x{n}' for n in range(count))}), dimensions={{0}}"
    executable = checked(program("\n".join([*lines, joined])), target=target)
    assert any(
        entry.by_table for entry in executable._backend.compile(executable._given.module).kernels.entries.values()
    )


def test_transfers_are_cut_and_packed_into_loads(client, monkeypatch):
    monkeypatch.setattr(staging, "_LOAD_BYTES", 256)
    arrays = [np.random.default_rng(n).integers(0, 256, n, np.uint8) for n in (1, 239, 0, 17, 256, 5000, 3)]
    lines = [f"x{n} = u8[{x.size}] parameter({n})" for n, x in enumerate(arrays)]
    results = client.compile("\n".join([*lines, f"r = tuple({', '.join(f'x{n}' for n in range(7))})"]))(*arrays)
    assert [x.tobytes() for x in results] == [x.tobytes() for x in arrays]


def test_threads_that_allocate_record_and_wait_at_once(client):
    step = client.compile(FLIP)

    def work(n):
        x = client.put(np.full(1000, n, np.int32))
        for trip in range(20):
            x = step(x.copy() if trip % 3 else client.put(np.asarray(x)))
            if trip == n:
                open_gpu(0).memory._trim()
        return set(np.asarray(x))

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(12))) == [{n << 20} for n in range(12)]


def test_a_program_that_is_dropped_gives_everything_back(client, calls):
    gpu = open_gpu(0)

    def settle():
        gc.collect()
        gpu._forget_recordings()
        free_dropped()
        gpu.synchronize()
        pools = gpu.memory, gpu._host
        return [sum(each.chunks for each in pool.allocations) - sum(map(len, pool._free.values())) for pool in pools]

    before = settle()
    calls.clear()
    client.compile(program("x = f32[4] parameter(0)\nr = add(x, f32[4] constant({1,2,4,8}))"))(X)
    assert settle() == before
    assert calls["CreateComputePipelines"] == calls["DestroyPipeline"] == 1
    assert calls["AllocateCommandBuffers"] == calls["FreeCommandBuffers"] > 0


def test_other_libraries_get_a_copy_and_no_pointer(client):
    array = client.put(X)
    assert not hasattr(array, "__cuda_array_interface__")
    with pytest.raises(BufferError, match="vulkan:0 cannot be shared"):
        array.__dlpack__()
    np.testing.assert_array_equal(np.from_dlpack(array, device="cpu"), X)
    with pytest.raises(fw.Error, match="an argument is on vulkan:0, but the program runs on cuda-sim:0"):
        fw.compile(SCALE, target="cuda-sim")(array)


@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        ("QueueSubmit", -4, "VK_ERROR_DEVICE_LOST: the driver has reset the GPU"),
        ("QueueSubmit", -1, "vkQueueSubmit failed with VK_ERROR_OUT_OF_HOST_MEMORY"),
        ("EndCommandBuffer", -2, "vkEndCommandBuffer failed with VK_ERROR_OUT_OF_DEVICE_MEMORY"),
        ("CreateComputePipelines", -1000012000, "cannot compile the kernel .* failed with -1000012000"),
    ],
)
def test_a_failure_is_named_and_leaves_nothing_to_wait_for(client, name, status, cause):
    square = client.compile(SCALE)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(fw.Error, match=cause):
        patch.setattr(open_gpu(0).queue.api, name, lambda *_: api.checked(name, status))
        square(X)
    open_gpu(0).synchronize()
    np.testing.assert_array_equal(square(X), X * X)


def test_a_loss_that_only_the_semaphore_shows_gives_no_result(client, monkeypatch):
    def lost(device, semaphore, value):
        value._obj.value = (1 << 64) - 1

    square = client.compile(SCALE)
    square(X)
    monkeypatch.setattr(open_gpu(0).queue.api, "GetSemaphoreCounterValue", lost)
    with pytest.raises(fw.Error, match="VK_ERROR_DEVICE_LOST"):
        square(X)


def test_ctrl_c_at_any_moment_leaves_the_device_usable(client):
    step, x = client.compile(FLIP), np.ones(1000, np.int32)
    step(x)
    for n in range(20):
        with pytest.raises(KeyboardInterrupt):
            interrupting = threading.Timer(0.001 + n * 1e-4, _thread.interrupt_main)
            interrupting.start()
            for _ in range(20_000):
                step(client.put(x)), step(x)
        assert set(step(x)) == {2}


def test_a_fork_is_refused_only_once_vulkan_is_in_use(target):
    script = """
        import multiprocessing, sys, warnings, numpy as np, fusewright as fw
        warnings.simplefilter("ignore")  # of forking with threads
        def work():
            try:
                print(fw.compile(sys.argv[1], target="vulkan")(np.float32([1, 2, 3, 4])), flush=True)
            except fw.Error as error:
                print(error, flush=True)
        for _ in range(2):
            child = multiprocessing.get_context("fork").Process(target=work)
            child.start()
            child.join()
            work()
    """
    squares, refusal = (
        "[ 1.  4.  9. 16.]",
        "Vulkan cannot be used after a fork; start worker processes with the spawn method",
    )
    assert in_new_process(script, SCALE).splitlines() == [squares, squares, refusal, squares]


def test_a_process_may_end_with_work_under_way(target):
    script = """
        import atexit, sys, threading, numpy as np, fusewright as fw
        atexit.register(lambda: print(np.asarray(last)[0]))
        client = fw.Client("vulkan")
        step, last = client.compile(sys.argv[1]), client.put(np.ones(1000, np.int32))
        def forever(x):
            while True:
                x = step(x)
        threading.Thread(target=forever, args=[last], daemon=True).start()
        for _ in range(10):
            last = step(last)
    """
    assert in_new_process(script, FLIP) == "1024\n"


def test_arch_is_refused():
    with pytest.raises(fw.Error, match="takes no arch"):
        fw.compile(SCALE, target="vulkan", arch="sm_90")


def test_the_pages_examples(target):
    page = Path(__file__).parents[3] / "docs" / "vulkan.md"
    results = doctest.testfile(str(page), module_relative=False, optionflags=doctest.ELLIPSIS)
    assert results.attempted and not results.failed
