"""SciPy's LAPACK and BLAS: column-major, with 32-bit integers and every argument by pointer."""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Sequence

from fusewright.errors import Error
from fusewright.ir.capsules import pointer_in


@functools.cache
def address(routine: str) -> int:
    library = "cython_blas" if routine.endswith("trsm") else "cython_lapack"
    try:
        capsule = importlib.import_module(f"scipy.linalg.{library}").__pyx_capi__[routine]
    except ImportError as error:
        raise Error(f"needs SciPy for LAPACK's {routine}: {error}") from None
    return pointer_in(capsule)


def invoke(routine: str, pointers: Sequence[int]) -> None:
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(pointers))(address(routine))(*pointers)
