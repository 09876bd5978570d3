"""DLPack for a GPU's memory. NumPy makes and takes the capsules, and is never told where the memory really is."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

from fusewright.ir.capsules import name_of, pointer_in

HOST = (1, 0)
CUDA = 2

_UNSIGNED = 1
# The codes of the types that NumPy's own DLPack lacks.
_FLOAT8 = "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu"
_TYPES = {4: np.dtype(ml_dtypes.bfloat16)} | {
    code: np.dtype(getattr(ml_dtypes, f"float8_{name}")) for code, name in enumerate(_FLOAT8.split(), 7)
}
_CODES = {dtype: code for code, dtype in _TYPES.items()}
_VERSIONED_HEADER_BYTES = 32


class _TensorHead(ctypes.Structure):
    """How DLPack's DLTensor starts."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


def head_of(capsule: Any) -> _TensorHead:
    return _TensorHead.from_address(pointer_in(capsule) + _VERSIONED_HEADER_BYTES * (b"versioned" in name_of(capsule)))


def describe(
    owner: object, address: int, dtype: np.dtype[Any], shape: tuple[int, ...], strides: Any = None
) -> np.ndarray:
    """An array that keeps the owner alive, and that nothing on the host may read."""
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {"shape": shape, "typestr": f"|V{dtype.itemsize}", "data": (address, False), "strides": strides}
    return np.asarray(SimpleNamespace(owner=owner, __array_interface__={"version": 3, **interface})).view(dtype)


def capsule_of(described: np.ndarray, device: tuple[int, int], max_version: Any) -> Any:
    code = _CODES.get(described.dtype)
    plain = described if code is None else described.view(f"u{described.itemsize}")
    capsule = plain.__dlpack__(max_version=max_version) if max_version else plain.__dlpack__()
    head = head_of(capsule)
    head.device[:] = device
    if code is not None:
        head.type_code = code
    return capsule


def take(capsule: Any) -> np.ndarray:
    """What `describe` would give for the capsule's tensor, whose owner it now is."""
    head = head_of(capsule)
    head.device[:] = HOST
    if (dtype := _TYPES.get(head.type_code)) is not None:
        head.type_code = _UNSIGNED
    described = np.from_dlpack(type("Offer", (), {"__dlpack__": lambda _, **options: capsule})())
    return described if dtype is None else described.view(dtype)
