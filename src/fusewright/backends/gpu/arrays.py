"""Arrays that stay on a GPU between calls."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from fusewright.backends.gpu.interface import Allocation, Gpu
from fusewright.ir.graph.dtypes import BY_NUMPY
from fusewright.runtime.arguments import ResidentArray

_DLPACK_CPU = (1, 0)
_DLPACK_CODES = {"bfloat16": 4}
_VERSIONED_HEADER_BYTES = 32

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TensorHead(ctypes.Structure):
    """How DLPack's DLTensor starts."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _Pointer:
    """Lets NumPy describe memory that it must never read, and keep that alive."""

    def __init__(self, owner: object, interface: dict[str, Any]) -> None:
        self.owner = owner
        self.__array_interface__ = interface


class DeviceArray(ResidentArray):
    """A row-major array in a GPU's memory. `numpy.asarray` copies it to the host."""

    def __init__(self, allocation: Allocation, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        self.allocation = allocation
        self.dtype = dtype
        self.shape = shape

    @staticmethod
    def holding(gpu: Gpu, array: np.ndarray) -> DeviceArray:
        dtype = BY_NUMPY[array.dtype].numpy  # the very object, since calls compare by identity first
        return DeviceArray(Allocation.holding(gpu, array), dtype, array.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def block_until_ready(self) -> DeviceArray:
        """Wait for the work that computes it, and raise any error that this ran into."""
        self.allocation.gpu.synchronize()
        return self

    def copy(self) -> DeviceArray:
        gpu = self.allocation.gpu
        allocation = Allocation.of(gpu, self.nbytes)
        if self.nbytes:
            gpu.copy(allocation.address, self.allocation.address, self.nbytes)
        return DeviceArray(allocation, self.dtype, self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError(f"an array on {self.allocation.gpu.name} cannot reach the host without a copy")
        array = np.empty(self.shape, self.dtype)
        if array.size:
            self.allocation.gpu.download([(self.allocation.address, array)])
        return array if dtype is None else array.astype(dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """There is no stream to wait for, since this waits itself."""
        try:
            return {**self._interface(self.dtype.str), "stream": None}
        except BufferError as error:  # libraries look for the attribute
            raise AttributeError(error) from None

    def _interface(self, typestr: str) -> dict[str, Any]:
        data = self.allocation.export(self.nbytes), False
        return {"version": 3, "shape": self.shape, "typestr": typestr, "data": data, "strides": None}

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.allocation.gpu.dlpack_device

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """NumPy makes the capsule, which is then told where its memory really is."""
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != device:
            if tuple(dl_device) != _DLPACK_CPU or copy is False:
                raise BufferError(f"an array on {self.allocation.gpu.name} cannot be exported to device {dl_device}")
            return _capsule(np.asarray(self), _DLPACK_CPU, max_version)
        source = self.copy() if copy else self
        interface = source._interface(f"|V{self.dtype.itemsize}")
        if not self.nbytes:
            return _capsule(np.empty(self.shape, self.dtype), device, max_version)
        return _capsule(np.asarray(_Pointer(source, interface)).view(self.dtype), device, max_version)

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on {self.allocation.gpu.name}>"


def _capsule(array: np.ndarray, device: tuple[int, int], max_version: Any) -> Any:
    code = _DLPACK_CODES.get(array.dtype.name)
    plain = array if code is None else array.view(f"u{array.itemsize}")
    capsule = plain.__dlpack__(max_version=max_version) if max_version else plain.__dlpack__()
    name = _capsule_name(capsule)
    head = _TensorHead.from_address(_capsule_pointer(capsule, name) + _VERSIONED_HEADER_BYTES * (name != b"dltensor"))
    head.device[:] = device
    if code is not None:
        head.type_code = code
    return capsule
