"""What JAX's `buffer_callback` hands its function: a context, and the program's own buffers."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np


def call_with_buffers(callback: Callable[..., object], operands: list[np.ndarray], results: list[np.ndarray]) -> None:
    buffers = [Buffer(array, False) for array in operands] + [Buffer(array, True) for array in results]
    try:
        callback(ExecutionContext(), *buffers)
    finally:
        for buffer in buffers:
            buffer.release()


class ExecutionContext:
    """Only JAX makes such a call, so it is there to be imported."""

    @property
    def stage(self) -> Any:
        return importlib.import_module("jax.experimental.buffer_callback").ExecutionStage.EXECUTE

    @property
    def stream(self) -> int:
        error = importlib.import_module("jax.errors").JaxRuntimeError
        raise error("UNIMPLEMENTED: XLA FFI GPU context is not available, since the callback runs on the host")


class Buffer:
    def __init__(self, array: np.ndarray, writeable: bool) -> None:
        self.dtype, self.shape, self.ndim, self.writeable = array.dtype, array.shape, array.ndim, writeable
        self._array: np.ndarray | None = array

    def release(self) -> None:
        self._array = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._array is None:
            raise ValueError("this buffer was lent only until its callback returned")
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.__array__().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.__array__().__dlpack_device__()
