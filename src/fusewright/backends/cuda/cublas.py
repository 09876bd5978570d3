"""The functions of NVIDIA's cuBLAS that dots take."""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Callable, Sequence
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any

from fusewright.errors import Error

INSTALL = "run pip install '.[cuda]' in Fusewright's folder, or '.[cuda12]' if nvidia-smi shows CUDA 12"

_WORKSPACE_BYTES = 32 << 20
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16  # or the parts of a deep sum would be rounded to a narrow result's type
_MATRIX = (c_void_p, c_int, c_int, c_longlong)  # its address, type, leading dimension and batch stride
_SIGNATURES = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmStridedBatchedEx": (
        *(c_void_p, c_int, c_int, c_int, c_int, c_int),
        *(c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX),
        *(c_int, c_int, c_int),
    ),
}
_STATUSES = {
    1: "NOT_INITIALIZED",
    3: "ALLOC_FAILED",
    7: "INVALID_VALUE",
    8: "ARCH_MISMATCH",
    11: "MAPPING_ERROR",
    13: "EXECUTION_FAILED",
    14: "INTERNAL_ERROR",
    15: "NOT_SUPPORTED",
}


def load_library() -> Any:
    try:
        return ctypes.CDLL(importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas").abs_path)
    except (ImportError, RuntimeError, OSError):
        raise Error(f"this program's dots need NVIDIA's cuBLAS, which was not found: {INSTALL}") from None


class Cublas:
    """Make and use it with the streams' context current, from one thread at a time."""

    def __init__(self, allocate: Callable[[int], int]) -> None:
        library = load_library()
        self._functions = {name: getattr(library, name) for name in _SIGNATURES}
        for name, function in self._functions.items():
            function.argtypes, function.restype = _SIGNATURES[name], c_int
        self._handle = c_void_p()
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        self._call("cublasSetMathMode", self._handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
        self._workspace = allocate(_WORKSPACE_BYTES)
        self._stream: int | None = None

    def gemm(self, stream: int, arguments: Sequence[Any]) -> None:
        """With a workspace of ours, a captured call allocates nothing. Each change of stream makes cuBLAS forget it."""
        if stream != self._stream:
            self._stream = None
            self._call("cublasSetStream_v2", self._handle, stream)
            self._call("cublasSetWorkspace_v2", self._handle, self._workspace, _WORKSPACE_BYTES)
            self._stream = stream
        self._call("cublasGemmStridedBatchedEx", self._handle, *arguments)

    def _call(self, name: str, *args: Any) -> None:
        if status := self._functions[name](*args):
            raise Error(f"{name} failed with CUBLAS_STATUS_{_STATUSES.get(status, status)}")
