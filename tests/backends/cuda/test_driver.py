"""The code for real GPUs, on a mock of NVIDIA's libraries that keeps its memory in the simulator."""

import contextlib
import ctypes
import functools
import gc
import sys
import threading
import types

import numpy as np
import pytest
from programs import arguments, checked, program
from runtime.programs import SCALE, echo, through_a_temporary

import fusewright as fw
from fusewright.backends.cuda import cublas, driver
from fusewright.backends.cuda.chunks import Chunks
from fusewright.backends.cuda.simulator import Memory, PtxModule
from fusewright.backends.cuda.simulator.cublas import gemm_strided_batched_ex
from fusewright.backends.gpu import arrays
from fusewright.backends.gpu.interface import free_dropped

bindings = pytest.importorskip("cuda.bindings.driver")

X = np.float32([1, 2, 3, 4])
DOT = "a = {t}[3,4] parameter(0)\nb = {t}[4,5] parameter(1)\n"
DOT += "d = dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}\nr = negate(d)"
NEEDS_NO_CONTEXT = ("cuInit", "cuDevice", "cuGetError", "cuCtxPush")


def has_driver():
    try:
        return bool(bindings.cuDriverGetVersion())
    except RuntimeError:
        return False


HAS_DRIVER = has_driver()
_VETTED = set()


def host_bytes(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


class MockDriver:
    """Has the real bindings' types. With no driver, those convert each call's arguments before they fail to load it."""

    def __init__(self):
        self.memory, self.calls, self.failures = Memory(), [], {}
        self.contexts, self.streams, self.modules, self.functions, self.pinned = [], [], [], [], {}
        self.captures, self.graphs = {}, []
        self.capability = {"MAJOR": 8, "MINOR": 6}

    def __getattr__(self, name):
        real = getattr(bindings, name)
        if not (name.startswith("cu") and name[2].isupper()):
            return real

        def call(*args):
            if not HAS_DRIVER and name not in _VETTED:
                with pytest.raises(RuntimeError):
                    real(*args)
                _VETTED.add(name)
            assert self.contexts or name.startswith(NEEDS_NO_CONTEXT)
            self.calls.append((name, args))
            if name in self.failures:
                return self.failures[name], None
            result = self._answer(name.removeprefix("cu"), *args)
            return (bindings.CUresult.CUDA_SUCCESS,) + (() if result is None else (result,))

        return call

    def count(self, name):
        return sum(called == name for called, _ in self.calls)

    def _answer(self, name, *args):
        view = self.memory.view
        stream = {"LaunchKernel": 8, "MemcpyDtoDAsync": 3}.get(name)
        if stream and int(args[stream]) in self.captures:
            again = (*args[:stream], 0, *args[stream + 1 :])
            return self.captures[int(args[stream])].append(lambda: self._answer(name, *again))
        match name, *args:
            case "StreamBeginCapture", stream, _:
                self.captures[int(stream)] = []
            case "StreamEndCapture", stream:
                self.graphs.append(self.captures.pop(int(stream)))
                return bindings.CUgraph(len(self.graphs))
            case "GraphInstantiate", graph, 0:
                return bindings.CUgraphExec(int(graph))
            case "GraphLaunch", graph, _:
                for node in self.graphs[int(graph) - 1]:
                    node()
            case "GetErrorString", _:
                return b"its meaning"
            case ["DeviceGetCount"]:
                return 2
            case "DeviceGet", ordinal:
                return bindings.CUdevice(ordinal)
            case "DeviceGetAttribute", attribute, _:
                return self.capability.get(attribute.name.rpartition("_")[2], 1)
            case "DevicePrimaryCtxRetain", _:
                return bindings.CUcontext(1)
            case "CtxPushCurrent", context:
                self.contexts.append(context)
            case ["CtxPopCurrent"]:
                return self.contexts.pop()
            case "StreamCreate", _:
                self.streams.append(bindings.CUstream(100 + len(self.streams)))
                return self.streams[-1]
            case "MemPoolCreate", _:
                return bindings.CUmemoryPool(1)
            case "MemAllocFromPoolAsync", size, _, _:
                return bindings.CUdeviceptr(self.memory.allocate(size))
            case "MemFreeAsync", address, _:
                self.memory.free(address)
            case "MemHostAlloc", size, _:
                block = np.empty(size, np.uint8)
                self.pinned[block.ctypes.data] = block
                return block.ctypes.data
            case "MemFreeHost", address:
                del self.pinned[address]
            case "MemcpyHtoDAsync", target, source, size, _:
                view(target, size)[:] = host_bytes(source, size)
            case "MemcpyDtoHAsync", target, source, size, _:
                host_bytes(target, size)[:] = view(source, size)
            case "MemcpyDtoDAsync", target, source, size, _:
                view(target, size)[:] = view(source, size)
            case "ModuleLoadDataEx", image, *_:
                assert image.endswith(b"\0")
                self.modules.append(PtxModule(image[:-1].decode()))
                return bindings.CUmodule(len(self.modules))
            case "ModuleGetFunction", module, symbol:
                self.functions.append((self.modules[int(module) - 1], symbol.decode()))
                return bindings.CUfunction(len(self.functions))
            case "LaunchKernel", function, *sizes, 0, _, (addresses, _), 0:
                module, symbol = self.functions[int(function) - 1]
                module.launch(symbol, sizes[:3], sizes[3:], list(addresses), self.memory)
            case _:
                assert name.endswith(("Init", "MemPoolSetAttribute", "Synchronize", "Unload", "Destroy"))
        return None

    def cublas(self, status=0):
        """C functions, with the parameters that cublas_api.h declares."""
        kinds = {"p": ctypes.c_void_p, "i": ctypes.c_int, "l": ctypes.c_longlong}
        streams = []

        def gemm(handle, *args):
            size = 8 if args[20] == 70 else 4
            args = [ctypes.string_at(x, size) if n in (5, 14) else x for n, x in enumerate(args)]
            call = functools.partial(gemm_strided_batched_ex, self.memory, *args)
            self.captures[streams[-1]].append(call) if streams[-1] in self.captures else call()
            return status

        def function(signature, body):
            return ctypes.CFUNCTYPE(ctypes.c_int, *map(kinds.get, signature))(body)

        return types.SimpleNamespace(
            cublasCreate_v2=function("p", lambda _: int(not self.contexts)),
            cublasSetStream_v2=function("pp", lambda _, stream: streams.append(stream) or 0),
            cublasSetWorkspace_v2=function(
                "ppl", lambda _, address, size: int(len(self.memory.view(address, size)) != size)
            ),
            cublasGemmStridedBatchedEx=function("piiiiippiilpiilppiiliii", gemm),
        )


@contextlib.contextmanager
def driver_module(module):
    def forget():
        gc.collect()
        free_dropped()
        driver._open.cache_clear()
        driver.find_capability.cache_clear()

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cuda.bindings.driver", module)
        forget()
        yield module
        forget()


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
            raise fw.Error("full")
        held.add(size)
        return size

    chunks = Chunks(allocate, held.remove, 1 << 30)
    chunks.give_back(chunks.take(16))
    assert (chunks.take(32), held) == (32, {32})
    with pytest.raises(fw.Error, match="full"):
        chunks.take(16)


def test_spare_memory_makes_room_for_infeed(mock, monkeypatch):
    gpu, allocate = driver.open_gpu(0), mock.memory.allocate
    gpu.free(gpu.allocate(64), False)

    def only_one(size):
        if mock.memory.regions:
            raise fw.Error("full")
        return allocate(size)

    monkeypatch.setattr(mock.memory, "allocate", only_one)
    address = gpu.feed_in(X)
    np.testing.assert_array_equal(mock.memory.view(address, X.nbytes).view(X.dtype), X)


def test_freeing_exported_memory_waits_for_a_capture_to_end(mock):
    """The driver would refuse to wait for the other library's work, and the memory be used again too soon."""
    gpu = driver.open_gpu(0)
    freeing = threading.Thread(target=gpu.free, args=(gpu.allocate(64), True))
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
    head = arrays._TensorHead.from_address(arrays._capsule_pointer(capsule, b"dltensor"))
    assert (head.data, list(head.device), head.ndim) == (array.__cuda_array_interface__["data"][0], [2, 1], 1)
    np.testing.assert_array_equal(np.from_dlpack(array, device="cpu"), X)
    np.testing.assert_array_equal(fw.compile(SCALE)(array), X * X)
    with pytest.raises(fw.Error, match="an argument is on cuda:1, but the program runs on cuda:0"):
        fw.compile(SCALE, target="cuda")(array)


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
    assert mock.count("cuMemHostAlloc") <= 2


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
