"""Keeps the idle OpenMP threads of a handler's library from holding the cores.

libgomp's threads spin for milliseconds after each parallel region, unless it knows of more threads than cores. It
cannot see those of our pool, or any that the library starts in another way. A spare team that sleeps tells it.
"""

from __future__ import annotations

import ctypes
import os
import threading
from ctypes import CFUNCTYPE, c_char_p, c_uint, c_void_p

_Parallel = CFUNCTYPE(None, c_void_p, c_void_p, c_uint, c_uint)
_USERS_CHOICES = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")
_told: dict[int | None, object] = {}  # by runtime, since each wheel brings its own


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", c_char_p), ("base", c_void_p), ("name", c_char_p), ("address", c_void_p))


def share_cores_with(handler: int) -> None:
    libc, info = ctypes.CDLL(None), _SymbolInfo()
    if any(name in os.environ for name in _USERS_CHOICES) or not libc.dladdr(c_void_p(handler), ctypes.byref(info)):
        return
    try:
        parallel = _Parallel(("GOMP_parallel", ctypes.CDLL(os.fsdecode(info.file), os.RTLD_NOLOAD)))
    except (AttributeError, OSError):  # it has no OpenMP, or is the executable itself
        return

    def hold_a_team() -> None:
        parallel(libc.getpid, None, 2, 0)
        threading.Event().wait()

    if _told.setdefault(ctypes.cast(parallel, c_void_p).value, parallel) is parallel:
        threading.Thread(target=hold_a_team, name="fusewright-openmp", daemon=True).start()
