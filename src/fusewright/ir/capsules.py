"""Python's capsules, in which extension modules hand out C pointers."""

from __future__ import annotations

import ctypes

name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_capsule(value: object) -> bool:
    return type(value).__name__ == "PyCapsule"


def pointer_in(capsule: object) -> int:
    return int(_pointer_in(capsule, name_of(capsule)))


def capsule_of(pointer: int, name: bytes) -> object:
    """The caller keeps the name alive."""
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return signature(("PyCapsule_New", ctypes.pythonapi))(pointer, name, None)
