"""Binds a program's native entry to a built-in Python function, through the runtime that all programs share."""

from __future__ import annotations

import ctypes
import functools
import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fusewright.backends.cpu.extensions import load_extension
from fusewright.backends.cpu.layout import LENT, Slot
from fusewright.backends.cpu.pool import pool_text
from fusewright.backends.cpu.processors import find_processor
from fusewright.backends.llvm.compiler import COMPILING
from fusewright.options import Options
from fusewright.runtime.cache import Cache

Leaf = tuple[np.dtype[Any], tuple[int, ...]]

_CONTIGUOUS_AND_ALIGNED = 0x101
_METH_FASTCALL = 0x80
_SPARE_BLOCK = 4  # in the plan


def bind(
    entry: int,
    parameters: Sequence[Leaf],
    results: Sequence[Leaf],
    *,
    returns_tuple: bool,
    reused: Mapping[int, int],
    arena_bytes: int,
    constants: np.ndarray[Any, Any],
    callback: Callable[[int, int], None],
    owner: object,
    cache: Cache | None,
) -> Callable[..., Any]:
    """The function keeps `owner`, which holds the code, alive. `dispatch.ll` says what it returns.

    `callback` gets the number of a host call, and the address of the pointers to its buffers.
    """
    leaves = [*parameters, *results]
    dims = np.array([size for _, shape in leaves for size in shape], np.int64)
    words = [entry, id(callback), constants.ctypes.data, arena_bytes, 0]
    words += [len(parameters), len(results), not returns_tuple]
    address = dims.ctypes.data
    for n, (dtype, shape) in enumerate(leaves):
        words += [id(dtype), len(shape), address, _CONTIGUOUS_AND_ALIGNED, reused.get(n - len(parameters), n)]
        address += dims.itemsize * len(shape)
    storage = np.array(words, np.uint64)
    plan = storage.view()
    weakref.finalize(plan, _release, storage, (leaves, dims, constants, callback, owner)).atexit = False
    with COMPILING:
        if not _METHOD.code:
            _load_runtime(cache)
    function: Callable[..., Any] = _new_function()(_METHOD, plan, None)
    return function


def _release(storage: np.ndarray[Any, Any], kept_alive: object) -> None:
    ctypes.CDLL(None).free(ctypes.c_void_p(int(storage[_SPARE_BLOCK])))


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_METHOD = _MethodDef(b"program", None, _METH_FASTCALL, None)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_METHOD))  # functions made from it may outlive this module


@functools.cache
def _new_function() -> Any:
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_MethodDef), ctypes.py_object, ctypes.c_void_p)
    return signature(("PyCFunction_NewEx", ctypes.pythonapi))


def _load_runtime(cache: Cache | None) -> None:
    text = pool_text(find_processor(Options()).isa) + Path(__file__).with_name("dispatch.ll").read_text()
    constants = {"LENT": LENT, "CLOCK": time.CLOCK_MONOTONIC} | {slot.name: int(slot) for slot in Slot}
    library = load_extension(text, constants, ["dispatch", "set_up", "reset_pool"], cache)
    ctypes.CFUNCTYPE(None)(library.address("set_up"))()
    os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(library.address("reset_pool")))
    _METHOD.code = library.address("dispatch")
