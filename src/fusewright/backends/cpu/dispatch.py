"""Binds a program's native entry to a built-in Python function, through the runtime that all programs share."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import string
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fusewright.backends.cpu.layout import Slot
from fusewright.backends.cpu.machine_code import Library, describe, generate
from fusewright.backends.cpu.processors import find_processor
from fusewright.backends.llvm.compiler import COMPILING
from fusewright.errors import Error
from fusewright.options import Options
from fusewright.runtime.cache import Cache

Leaf = tuple[np.dtype[Any], tuple[int, ...]]

_HEADER = object.__basicsize__
_ARRAY_FIELDS = {"TYPE": -8, "DATA": 0, "RANK": 8, "DIMS": 16, "DTYPE": 40, "FLAGS": 48}  # from the header's end
_CONTIGUOUS_AND_ALIGNED = 0x101
_METH_FASTCALL = 0x80
_NEW_FROM_DESCR = 94  # in NumPy's table of C functions
_SPARE_BLOCK = 4  # in the plan
_PAUSE = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.hint(i32 1)"}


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
    _check_array_layout()
    processor = find_processor(Options())
    names = {name: _HEADER + offset for name, offset in _ARRAY_FIELDS.items()} | {slot.name: int(slot) for slot in Slot}
    text = "".join(Path(__file__).with_name(name).read_text() for name in ("pool.ll", "dispatch.ll"))
    text = string.Template(text).substitute(names, CLOCK=time.CLOCK_MONOTONIC, pause=_PAUSE[processor.isa])
    key = f"{describe(processor)}\n{text}"
    if not (code := bytes((cache and cache.read(key)) or b"")):
        code = generate([text], processor)
        if cache:
            cache.write(key, code)
    library = Library(code, ["dispatch", "set_up", "reset_pool"], _python_symbols(text))
    library.keep_forever()
    ctypes.CFUNCTYPE(None)(library.address("set_up"))()
    os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(library.address("reset_pool")))
    _METHOD.code = library.address("dispatch")


def _python_symbols(text: str) -> dict[str, int]:
    """By address, because not every Python lets a library find them by name."""
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    numpy_functions = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    symbols = {
        "PyArray_NewFromDescr": numpy_functions[_NEW_FROM_DESCR],
        "PyArray_Type": id(np.ndarray),
        "_Py_NotImplementedStruct": id(NotImplemented),
    }
    for name in re.findall(r"^declare .* @(Py\w+)\(", text, re.MULTILINE):
        if name not in symbols:
            symbols[name] = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
    return symbols


def _check_array_layout() -> None:
    probe = np.empty((3, 5), np.float32)

    def field(name: str, kind: Any = ctypes.c_uint64) -> int:
        return int(kind.from_address(id(probe) + _HEADER + _ARRAY_FIELDS[name]).value)

    found = [field("TYPE"), field("DATA"), field("DTYPE"), field("RANK", ctypes.c_int), field("FLAGS", ctypes.c_int)]
    if found != [id(np.ndarray), probe.ctypes.data, id(probe.dtype), 2, probe.flags.num]:
        raise Error(f"NumPy {np.__version__} lays its arrays out in a way that the cpu target does not know")
