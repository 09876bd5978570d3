"""JAX takes a NumPy array without a copy only if it starts on a cache line, which `malloc` does not see to."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

_ALIGNMENT = 64
_SET_HANDLER, _DEFAULT_HANDLER = 304, 306  # in NumPy's table of C functions
_CAPSULE_NAME = b"mem_handler"


class _Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


def call_aligned(function: Callable[..., Any], *args: Any) -> Any:
    """The arrays that the call makes on this thread are aligned."""
    set_handler, handler = _allocator()
    earlier = set_handler(handler)
    try:
        return function(*args)
    finally:
        set_handler(earlier)


@functools.cache
def _allocator() -> tuple[Any, object]:
    python, address, value = ctypes.pythonapi, ctypes.c_void_p, ctypes.py_object
    open_capsule = ctypes.PYFUNCTYPE(address, value, ctypes.c_char_p)(("PyCapsule_GetPointer", python))
    new_capsule = ctypes.PYFUNCTYPE(value, address, ctypes.c_char_p, address)(("PyCapsule_New", python))
    api = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = ctypes.cast(open_capsule(api, None), ctypes.POINTER(address))
    default = _Handler.from_address(open_capsule(value.from_address(table[_DEFAULT_HANDLER]).value, _CAPSULE_NAME))
    handler = _Handler.from_buffer_copy(default)
    # NumPy calls malloc(context, size), which suits memalign(alignment, size). Its other functions ignore the context.
    if memalign := getattr(ctypes.CDLL(None), "memalign", None):
        handler.name, handler.context, handler.malloc = b"aligned", _ALIGNMENT, ctypes.cast(memalign, address)
    python.Py_IncRef(value((handler, _CAPSULE_NAME)))  # arrays may outlive this module
    return ctypes.PYFUNCTYPE(value, value)(table[_SET_HANDLER]), new_capsule(
        ctypes.addressof(handler), _CAPSULE_NAME, None
    )
