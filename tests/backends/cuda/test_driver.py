"""The code for real GPUs, on a mock of NVIDIA's libraries that keeps its memory in the simulator."""

import gc
import sys
import threading
import types
import weakref

import ml_dtypes
import numpy as np
import pytest
from backends.cuda.mock_driver import MockDriver, Tensor, bindings, driver_module
from programs import arguments, checked, program
from runtime.programs import SCALE, echo, through_a_temporary

import fusewright as fw
from fusewright.backends.cuda import cublas, driver
from fusewright.backends.cuda.chunks import Chunks
from fusewright.backends.gpu import dlpack
from fusewright.backends.gpu.interface import free_dropped
from fusewright.errors import OutOfMemory
from fusewright.runtime import memory

X = np.float32([1, 2, 3, 4])
DOT = "a = {t}[3,4] parameter(0)\nb = {t}[4,5] parameter(1)\n"
DOT += "d = dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}\nr = negate(d)"


@pytest.fixture
def mock(monkeypatch):
    with driver_module(MockDriver()) as mock:
        monkeypatch.setattr(cublas, "load_library", mock.cublas)
        yield mock
        assert not mock.contexts


@pytest.mark.parametrize("t", ["f32", "f64", "bf16"])
def test_kernels_and_cublas_share_one_stream_and_free_what_they_took(mock, t):
    executable = checked(program(DOT.format(t=t)), target="cuda")
    assert ".target sm_86" in executable.emit("ptx")
    assert {int(args[8]) for name, args in mock.calls if name == "cuLaunchKernel"} == {int(mock.streams[0])}
    del executable
    gc.collect()
    free_dropped()
    driver.open_gpu(0)._chunks.trim()
    assert len(mock.memory.regions) == 1 and mock.count("cuModuleUnload") == 1  # what stays is cuBLAS's workspace


def test_a_command_list_becomes_a_graph_once_its_addresses_recur(mock):
    text = program(DOT.format(t="f32"))
    executable, (a, b) = fw.compile(text, target="cuda"), arguments(text, whole=True)
    for n in range(4):
        np.testing.assert_array_equal(executable(a + n, b), -(a + n) @ b)
        assert (mock.count("cuGraphInstantiate"), mock.count("cuGraphLaunch")) == (min(n, 1), n)
    del executable
    gc.collect()
    free_dropped()
    assert mock.count("cuGraphExecDestroy") == 1


def test_a_program_must_fit_the_gpu_and_not_the_host(mock, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1 << 20)
    filled = "x = f32[] parameter(0)\nr = f32[{},1024] broadcast(x), dimensions={{}}".format
    fw.compile(program(filled(1 << 10)), target="cuda", cache=False)
    with pytest.raises(OutOfMemory, match=r":3:.* needs 1\.0 TiB of memory, but cuda:0 has"):
        fw.compile(program(filled(1 << 28)), target="cuda", cache=False)
    fw.compile(program(filled(1 << 28)), target="cuda", arch="sm_90", cache=False)


def test_results_that_are_all_kept_make_no_graph(mock):
    text = program(DOT.format(t="f32"))
    executable, (a, b) = fw.compile(text, target="cuda"), fw.Client("cuda").put(tuple(arguments(text, whole=True)))
    for result in [executable(a, b) for _ in range(4)]:
        np.testing.assert_array_equal(result, -np.asarray(a) @ np.asarray(b))
    assert not mock.count("cuGraphInstantiate")


def test_a_spoilt_capture_leaves_the_launches_as_they_were(mock):
    mock.failures["cuGraphInstantiate"] = bindings.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
    text = program(DOT.format(t="f32"))
    executable, (a, b) = fw.compile(text, target="cuda"), arguments(text, whole=True)
    for n in range(3):
        np.testing.assert_array_equal(executable(a + n, b), -(a + n) @ b)
    assert (mock.count("cuGraphInstantiate"), mock.count("cuGraphLaunch")) == (1, 0)


def test_spare_memory_goes_back_when_the_device_is_full():
    held = set()

    def allocate(size):
        if held:
            raise OutOfMemory("full")
        held.add(size)
        return size

    chunks = Chunks(allocate, held.remove, 1 << 30)
    chunks.shelf(16).give_back(chunks.take(16))
    assert (chunks.take(32), held) == (32, {32})
    with pytest.raises(fw.Error, match="full"):
        chunks.take(16)


def test_spare_memory_makes_room_for_infeed(mock, monkeypatch):
    gpu, allocate = driver.open_gpu(0), mock.memory.allocate
    gpu.shelf(64).give_back(gpu.allocate(64))

    def only_one(size):
        if mock.memory.regions:
            raise OutOfMemory("full")
        return allocate(size)

    monkeypatch.setattr(mock.memory, "allocate", only_one)
    address = gpu.feed_in(X)
    np.testing.assert_array_equal(mock.memory.view(address, X.nbytes).view(X.dtype), X)


def test_a_wait_for_other_libraries_comes_after_any_capture(mock):
    """The driver would refuse to wait for the other library's work, and the memory be used again too soon."""
    gpu = driver.open_gpu(0)
    freeing = threading.Thread(target=gpu.wait_for_others)
    gpu._capture(lambda _: (freeing.start(), freeing.join(0.05)))
    freeing.join()
    names = [name for name, _ in mock.calls]
    assert names.index("cuStreamEndCapture") < names.index("cuCtxSynchronize")


def test_no_driver_call_is_made_by_the_garbage_collector(mock):
    """It may run in the middle of a capture, and would swallow Ctrl-C."""
    square = fw.compile(SCALE, target="cuda")
    square(X)
    mock.calls.clear()
    del square
    gc.collect()
    assert not mock.calls
    free_dropped()
    assert mock.count("cuModuleUnload") == 1


def test_compiling_opens_no_context(mock):
    fw.Client("cuda").compile(SCALE)
    assert not mock.count("cuDevicePrimaryCtxRetain")


def test_device_arrays_are_not_copied_or_waited_for(mock):
    square, x = fw.compile(SCALE, target="cuda"), fw.Client("cuda").put(X)
    square(x)
    mock.calls.clear()
    result = square(square(x))
    assert not any("Memcpy" in name or "Synchronize" in name for name, _ in mock.calls)
    np.testing.assert_array_equal(result, X**4)


def test_dlpack_names_the_gpu_and_its_memory(mock):
    array = fw.Client("cuda", device=1).put(X)
    capsule = array.__dlpack__(stream=1)
    head = dlpack.head_of(capsule)
    assert (head.data, list(head.device), head.ndim) == (array.__cuda_array_interface__["data"][0], [2, 1], 1)
    np.testing.assert_array_equal(np.from_dlpack(array, device="cpu"), X)
    np.testing.assert_array_equal(fw.compile(SCALE)(array), X * X)
    with pytest.raises(fw.Error, match="an argument is on cuda:1, but the program runs on cuda:0"):
        fw.compile(SCALE, target="cuda")(array)


def test_uploads_wait_only_when_the_ring_comes_round(mock, monkeypatch):
    monkeypatch.setattr(driver, "_STAGING_BYTES", 1024)
    client, long = fw.Client("cuda"), np.arange(700, dtype=np.int32)
    arrays = [client.put(X + n) for n in range(4)]
    assert not mock.count("cuStreamSynchronize")
    arrays.append(client.put(long))
    assert mock.count("cuStreamSynchronize") == 3
    assert [np.asarray(x).tolist() for x in arrays] == [*((X + n).tolist() for n in range(4)), long.tolist()]


def test_exported_memory_is_used_again_only_after_other_libraries_work(mock):
    client = fw.Client("cuda")
    address = client.put(X).address
    assert client.put(X).address == address and not mock.count("cuCtxSynchronize")
    assert client.put(X).__cuda_array_interface__["data"][0] == address
    assert client.put(X).address == address and mock.count("cuCtxSynchronize") == 1


@pytest.mark.parametrize(("t", "dtype"), [("f32", np.float32), ("bf16", ml_dtypes.bfloat16)])
def test_another_librarys_array_is_read_where_it_lies_and_never_written(mock, t, dtype):
    text, tensor = f"x = {t}[4] parameter(0)\nROOT r = negate(x)", Tensor(mock, X.astype(dtype))
    negate, alive = fw.compile(text, target="cuda"), weakref.ref(tensor)
    result = negate(tensor)
    assert not any("Memcpy" in name for name, _ in mock.calls) and mock.count("cuCtxSynchronize")
    for each in (result, fw.compile(text, target="cuda", donate=0)(tensor), -tensor.values):
        assert np.asarray(each).tolist() == (-X).tolist()
    del tensor
    assert alive()
    free_dropped()
    assert not alive()


@pytest.mark.parametrize("view", [lambda x: x[1:5], lambda x: x[::2], lambda x: x[:3:-1]])
def test_another_librarys_array_is_copied_if_kernels_cannot_read_it(mock, view):
    tensor = Tensor(mock, np.arange(8, dtype=np.float32), view)
    np.testing.assert_array_equal(fw.compile(SCALE, target="cuda")(tensor), tensor.values**2)


@pytest.mark.parametrize("device", [0, 1])
def test_feeds_go_through_pinned_memory_on_their_own_stream(mock, device):
    client = fw.Client("cuda")
    executable = client.compile(echo("f32[4]"), device=device)
    for n in range(5):
        client.transfer_to_infeed(X + n)
        executable(1)
        np.testing.assert_array_equal(client.transfer_from_outfeed(timeout=0), X + n)
    feed_streams = {int(stream) for stream in mock.streams[1::3]}
    copies = [args for name, args in mock.calls if "Memcpy" in name and int(args[3]) in feed_streams]
    assert len(copies) == 10 and all(args[0] in mock.pinned or args[1] in mock.pinned for args in copies)
    assert mock.count("cuMemHostAlloc") <= 2 + device  # another GPU gets each value through its ring


@pytest.mark.parametrize(
    "name", ["cuStreamCreate", "cuMemAllocFromPoolAsync", "cuModuleLoadDataEx", "cuLaunchKernel", "cuStreamSynchronize"]
)
def test_a_failure_is_named_and_the_next_call_works(mock, name):
    square = fw.compile(SCALE, target="cuda")
    mock.failures[name] = bindings.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    with pytest.raises(fw.Error, match=f"{name} failed with CUDA_ERROR_OUT_OF_MEMORY: its meaning"):
        square(X)
    mock.failures.clear()
    np.testing.assert_array_equal(square(X), X * X)


def test_a_failure_of_cublas_is_named(mock, monkeypatch):
    monkeypatch.setattr(cublas, "load_library", lambda: mock.cublas(status=15))
    with pytest.raises(fw.Error, match="cublasGemmStridedBatchedEx failed with CUBLAS_STATUS_NOT_SUPPORTED"):
        checked(program(DOT.format(t="f32")), target="cuda")


def test_no_cublas(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    with pytest.raises(fw.Error, match=r"need NVIDIA's cuBLAS.*pip install '\.\[cuda\]'"):
        cublas.load_library()


def no_library(flags):
    raise RuntimeError("no libcuda")


def no_device():
    mock = MockDriver()
    mock.failures["cuInit"] = bindings.CUresult.CUDA_ERROR_NO_DEVICE
    return mock


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (None, r"needs NVIDIA's cuda-bindings.*pip install '\.\[cuda\]'"),
        (types.SimpleNamespace(cuInit=no_library), "needs NVIDIA's driver.*install it from"),
        (no_device(), "has no GPU to offer.*CUDA_ERROR_NO_DEVICE"),
    ],
)
def test_what_is_missing_is_said_at_the_first_call(module, cause):
    with driver_module(module):
        square = fw.compile(SCALE, target="cuda")
        assert ".target sm_90" in square.emit("ptx")
        with pytest.raises(fw.Error, match=cause):
            square(X)


def test_programs_of_nearly_one_size_take_turns_with_the_same_memory(mock):
    executables = {size: fw.compile(through_a_temporary(size), target="cuda") for size in range(4200, 4600, 100)}
    for size, executable in executables.items():
        assert executable(np.ones(size, np.int32))[size // 2] == 81
    assert mock.count("cuMemAllocFromPoolAsync") == 3  # an argument, a result and an arena
