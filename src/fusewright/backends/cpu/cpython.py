"""What native support code uses of the C interfaces of Python and NumPy. An object is a `c_void_p`."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, Structure, c_char, c_char_p, c_int, c_int64, c_ssize_t, c_void_p
from typing import Any, ClassVar

import numpy as np

from fusewright.backends.llvm.builder import External, Value, bound
from fusewright.errors import Error


def python_function(name: str, returns: Any, *params: Any) -> External:
    """By address, because not every Python lets a library find its functions by name."""
    return External(name, returns, *params, address=c_void_p.from_buffer(ctypes.pythonapi[name]).value)


def numpy_function(name: str, place: int, returns: Any, *params: Any) -> External:
    """`place` is its index in NumPy's table."""
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    signature = ctypes.PYFUNCTYPE(POINTER(c_void_p), ctypes.py_object, c_char_p)
    table = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return External(name, returns, *params, address=table[place])


class Object(Structure):
    """The counts of references take more room in a free-threaded Python."""

    _fields_: ClassVar[Any] = (
        ("counts", c_char * (object.__basicsize__ - ctypes.sizeof(c_void_p))),
        ("type", c_void_p),
    )


class Array(Object):
    _fields_ = (
        ("data", c_void_p),
        ("rank", c_int),
        ("dims", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("base", c_void_p),
        ("dtype", c_void_p),
        ("flags", c_int),
    )


def _check_array_layout() -> None:
    probe = np.empty((3, 5), np.float32)
    seen = Array.from_address(id(probe))
    expected = id(np.ndarray), probe.ctypes.data, id(probe.dtype), 2, probe.flags.num
    if (seen.type, seen.data, seen.dtype, seen.rank, seen.flags) != expected:
        raise Error(f"NumPy {np.__version__} lays its arrays out in a way that the cpu target does not know")


_check_array_layout()

PyArray_Type = bound("PyArray_Type", np.ndarray)
Py_NotImplemented = bound("Py_NotImplemented", NotImplemented)
# Type, dtype (whose reference it takes), rank, dims, strides, data, flags and prototype.
PyArray_NewFromDescr = numpy_function(
    "PyArray_NewFromDescr", 94, POINTER(Array), *[c_void_p] * 2, c_int, *[c_void_p] * 3, c_int, c_void_p
)
Py_IncRef = python_function("Py_IncRef", None, c_void_p)
Py_DecRef = python_function("Py_DecRef", None, c_void_p)
PyErr_CheckSignals = python_function("PyErr_CheckSignals", c_int)
PyErr_Clear = python_function("PyErr_Clear", None)
PyErr_Fetch = python_function("PyErr_Fetch", None, *[c_void_p] * 3)
PyErr_Restore = python_function("PyErr_Restore", None, *[c_void_p] * 3)
PyGILState_Ensure = python_function("PyGILState_Ensure", c_int)
PyGILState_Release = python_function("PyGILState_Release", None, c_int)
PyErr_NoMemory = python_function("PyErr_NoMemory", c_void_p)
PyEval_RestoreThread = python_function("PyEval_RestoreThread", None, c_void_p)
PyEval_SaveThread = python_function("PyEval_SaveThread", c_void_p)
PyObject_CallFunction = python_function("PyObject_CallFunction", c_void_p, c_void_p, c_char_p, ...)
PyTuple_New = python_function("PyTuple_New", c_void_p, c_ssize_t)
PyTuple_SetItem = python_function("PyTuple_SetItem", c_int, c_void_p, c_ssize_t, c_void_p)


def new_array(dtype: Value, rank: Value, dims: Value) -> Value:
    """As `np.empty`. It is null if that raised."""
    Py_IncRef(dtype)
    return PyArray_NewFromDescr(PyArray_Type, dtype, rank, dims, None, None, 0, None)
