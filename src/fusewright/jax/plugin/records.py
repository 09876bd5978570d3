"""The C records whose addresses are PJRT's handles. `entries.ll` reads them, and needs no Python to do so."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_char, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any, ClassVar

from fusewright.ir.graph.dtypes import BY_NAME

# In the order of PJRT_Buffer_Type, which starts at 1.
_TYPE_NAMES = """
    pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 bf16 c64 c128 f8e5m2 f8e4m3fn f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz
    s4 u4 token s2 u2 f8e4m3 f8e3m4 f8e8m0fnu f4e2m1fn
"""
TYPE_NUMBERS = {BY_NAME[name]: number for number, name in enumerate(_TYPE_NAMES.split(), 1)}


class Code(enum.IntEnum):
    CANCELLED = 1
    INVALID_ARGUMENT = 3
    RESOURCE_EXHAUSTED = 8
    UNIMPLEMENTED = 12
    INTERNAL = 13


class Span(Structure):
    _fields_ = (("start", POINTER(c_char)), ("count", c_size_t))

    def __bytes__(self) -> bytes:
        return ctypes.string_at(self.start, self.count)


class Ragged(Structure):
    """A list of sequences."""

    _fields_ = (("count", c_size_t), ("items", POINTER(c_char)), ("lengths", POINTER(c_char)))


def pointer(kind: Any, values: Sequence[Any]) -> Any:
    """To a C array, which lives as long as any record that is given the pointer."""
    return ctypes.cast((kind * len(values))(*values), POINTER(c_char))


def span(kind: Any, values: Sequence[Any]) -> Span:
    return Span(pointer(kind, values), len(values))


def text(string: str | bytes) -> Span:
    data = string.encode(errors="backslashreplace") if isinstance(string, str) else string
    return Span(ctypes.cast(ctypes.create_string_buffer(data, len(data)), POINTER(c_char)), len(data))


def texts(strings: Sequence[str]) -> Ragged:
    encoded = [string.encode() for string in strings]
    return Ragged(len(encoded), pointer(c_char_p, encoded), pointer(c_size_t, list(map(len, encoded))))


class Deletable(Structure):
    """The caller passes `owner` to `deleter` when it is done with the value."""

    _fields_ = (("value", Span), ("owner", c_void_p), ("deleter", c_void_p))


def lent(value: Span) -> Deletable:
    """Freeing a null owner does nothing."""
    return Deletable(value, None, ctypes.cast(ctypes.CDLL(None).free, c_void_p))


class _Value(ctypes.Union):
    _fields_ = (("integers", POINTER(c_char)), ("real", ctypes.c_float))


class NamedValue(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("extension", c_void_p),
        ("name", Span),
        ("kind", c_int),
        ("value", _Value),
        ("count", c_size_t),
    )


def named_value(name: str, value: float | list[int]) -> NamedValue:
    if isinstance(value, list):
        kind, content, count = 2, _Value(integers=pointer(c_int64, value)), len(value)
    else:
        kind, content, count = 3, _Value(real=value), 1
    return NamedValue(ctypes.sizeof(NamedValue), None, text(name), kind, content, count)


class Owned(Structure):
    """A record that Python makes, and jaxlib destroys. `object` is null in one that lasts for ever."""

    _fields_: ClassVar[Any] = (("object", c_void_p),)

    def hand_over(self) -> int:
        self.object = id(self)
        keep(self)
        return ctypes.addressof(self)


def keep(value: object) -> None:
    """Take a reference that outlasts the end of the interpreter, unless native code drops it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


class Failure(Owned):
    _fields_ = (("code", c_int), ("message", Span))


def failure(code: Code, message: str) -> Failure:
    return Failure(None, code, text(message))


class Memory(Structure):
    _fields_ = (("id", c_int), ("kind", Span))


# Those of JAX's CPU platform, so that a script may name them. All are the same memory, and the first is the default.
MEMORIES = {kind: Memory(n, text(kind)) for n, kind in enumerate(("device", "pinned_host", "unpinned_host"))}


class Buffer(Structure):
    """Native code makes these, with the dimensions right behind."""

    _fields_ = (
        ("type", c_int),
        ("dims", Span),
        ("memory", c_void_p),
        ("bytes", c_size_t),
        ("array", c_void_p),  # a NumPy array that nothing else refers to
        ("data", c_void_p),
        ("holds", c_size_t),  # on the array: 1 until the buffer is deleted, and 2 for each borrower
    )


class Loaded(Owned):
    """Serves as both an executable and a loaded executable."""

    _fields_ = (
        ("function", ctypes.py_object),
        ("name", Span),
        ("is_donated", Span),  # a bool for each parameter
        ("results", Span),  # a buffer with no array for each
        ("result_count", c_size_t),
        ("result_types", Span),
        ("result_dims", Ragged),
        ("result_memories", Ragged),
        ("parameter_memories", Ragged),
    )
