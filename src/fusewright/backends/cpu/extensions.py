"""Loads hand-written LLVM IR that calls the C interfaces of Python and NumPy, as an extension module would."""

from __future__ import annotations

import ctypes
import re
import string
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from fusewright.backends.cpu.machine_code import Library, describe, generate
from fusewright.backends.cpu.processors import find_processor
from fusewright.backends.llvm.symbols import Symbol, module_text, reachable
from fusewright.errors import Error
from fusewright.options import Options
from fusewright.runtime.cache import Cache

_FIELDS_AFTER_HEADER = {"TYPE": -8, "DATA": 0, "RANK": 8, "DIMS": 16, "DTYPE": 40, "FLAGS": 48}
_ARRAY_FIELDS = {name: object.__basicsize__ + offset for name, offset in _FIELDS_AFTER_HEADER.items()}
_NUMPY_FUNCTIONS = {"PyArray_NewCopy": 85, "PyArray_NewFromDescr": 94}  # their places in NumPy's table


def load_native(exports: Collection[Symbol], cache: Cache | None, hidden: Collection[Symbol] = ()) -> Library:
    """These functions and all that they use. The code is never freed."""
    processor, text = find_processor(Options()), module_text(exports, hidden)
    key = f"{describe(processor)}\n{text}"
    if not (code := bytes((cache and cache.read(key)) or b"")):
        code = generate([text], processor)
        if cache:
            cache.write(key, code)
    imports = {name: symbol.address for name, symbol in reachable(exports).items() if symbol.address}
    library = Library(code, [symbol.name for symbol in exports], imports)
    library.keep_forever()
    return library


def load_extension(
    template: str,
    constants: Mapping[str, object],
    exports: Iterable[str],
    cache: Cache | None,
    imports: Mapping[str, int] | None = None,
) -> Library:
    """The code is never freed. A name with a dollar is one of the constants, or the offset of an array's field."""
    _check_array_layout()
    processor = find_processor(Options())
    text = string.Template(template).substitute(constants, **_ARRAY_FIELDS)
    key = f"{describe(processor)}\n{text}"
    if not (code := bytes((cache and cache.read(key)) or b"")):
        code = generate([text], processor)
        if cache:
            cache.write(key, code)
    library = Library(code, exports, {**_python_symbols(text), **(imports or {})})
    library.keep_forever()
    return library


def _python_symbols(text: str) -> dict[str, int]:
    """By address, because not every Python lets a library find them by name."""
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    numpy_functions = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    symbols = {name: numpy_functions[place] for name, place in _NUMPY_FUNCTIONS.items()}
    symbols |= {"PyArray_Type": id(np.ndarray), "_Py_NotImplementedStruct": id(NotImplemented)}
    for name in re.findall(r"^declare .* @(Py\w+)\(", text, re.MULTILINE):
        if name not in symbols:
            symbols[name] = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
    return symbols


def _check_array_layout() -> None:
    probe = np.empty((3, 5), np.float32)

    def field(name: str, kind: Any = ctypes.c_uint64) -> int:
        return int(kind.from_address(id(probe) + _ARRAY_FIELDS[name]).value)

    found = [field("TYPE"), field("DATA"), field("DTYPE"), field("RANK", ctypes.c_int), field("FLAGS", ctypes.c_int)]
    if found != [id(np.ndarray), probe.ctypes.data, id(probe.dtype), 2, probe.flags.num]:
        raise Error(f"NumPy {np.__version__} lays its arrays out in a way that the cpu target does not know")
