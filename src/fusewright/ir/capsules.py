"""Python's capsules, in which extension modules hand out C pointers."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_char_p, c_void_p, py_object
from typing import Any


@functools.cache
def _function(name: str, *types: Any) -> Any:
    """Not at import, when the search would wait for the thread that is loading LLVM."""
    return ctypes.PYFUNCTYPE(*types)((f"PyCapsule_{name}", ctypes.pythonapi))


def name_of(capsule: object) -> bytes:
    name: bytes = _function("GetName", c_char_p, py_object)(capsule)
    return name


def is_capsule(value: object) -> bool:
    return type(value).__name__ == "PyCapsule"


def pointer_in(capsule: object) -> int:
    return int(_function("GetPointer", c_void_p, py_object, c_char_p)(capsule, name_of(capsule)))


def capsule_of(pointer: int, name: bytes) -> object:
    """The caller keeps the name alive."""
    return _function("New", py_object, c_void_p, c_char_p, c_void_p)(pointer, name, None)
