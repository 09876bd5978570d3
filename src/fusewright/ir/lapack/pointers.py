"""SciPy's LAPACK and BLAS: column-major, with 32-bit integers and every argument by pointer."""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Sequence

from fusewright.errors import Error


@functools.cache
def address(routine: str) -> int:
    library = "cython_blas" if routine.endswith("trsm") else "cython_lapack"
    try:
        capsule = importlib.import_module(f"scipy.linalg.{library}").__pyx_capi__[routine]
    except ImportError as error:
        raise Error(f"needs SciPy for LAPACK's {routine}: {error}") from None
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name_of(capsule)))


def invoke(routine: str, pointers: Sequence[int]) -> None:
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(pointers))(address(routine))(*pointers)
