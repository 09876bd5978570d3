"""A mock of NVIDIA's libraries, which keeps its memory in the simulator."""

import contextlib
import ctypes
import functools
import gc
import sys
import types

import numpy as np
import pytest

from fusewright.backends.cuda import driver
from fusewright.backends.cuda.simulator import Memory, PtxModule
from fusewright.backends.cuda.simulator.cublas import gemm_strided_batched_ex
from fusewright.backends.gpu import dlpack
from fusewright.backends.gpu.interface import free_dropped

bindings = pytest.importorskip("cuda.bindings.driver")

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
            case "DeviceGetName", size, _:
                return b"Mock GPU".ljust(size, b"\0")
            case "DeviceTotalMem", _:
                return 8 << 30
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
            case "LaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, _, (addresses, _), 0:
                module, symbol = self.functions[int(function) - 1]
                module.launch(symbol, blocks, threads, list(addresses), self.memory)
            case _:
                assert name.endswith(("Init", "MemPoolSetAttribute", "Synchronize", "Query", "Unload", "Destroy"))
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
            cublasSetMathMode=function("pi", lambda _, mode: 0 if mode == 16 else 7),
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


class Tensor:
    """Another library's array on a mock GPU, as a view of all of `values`, or of a part."""

    def __init__(self, mock, values, view=lambda x: x, gpu=0):
        self.device, start = (dlpack.CUDA, gpu), mock.memory.allocate(values.nbytes + 16)
        self.memory = mock.memory.view(start, values.nbytes).view(values.dtype).reshape(values.shape)
        self.memory[...] = values
        self.values = view(self.memory)
        self.address = start + self.values.ctypes.data - self.memory.ctypes.data

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream=None, max_version=None):
        layout = self.values.dtype, self.values.shape, self.values.strides
        return dlpack.capsule_of(dlpack.describe(self, self.address, *layout), self.device, max_version)
