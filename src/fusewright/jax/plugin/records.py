"""The C records whose addresses are PJRT's handles. Native code answers from them, and needs no Python to do so."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_char, c_char_p, c_int, c_int64, c_size_t, c_void_p, py_object
from typing import Any, ClassVar, TypeVar

from fusewright.backends.cpu import cpython
from fusewright.ir.graph.dtypes import BY_NAME

Kept = TypeVar("Kept")

# In the order of PJRT_Buffer_Type, which starts at 1. JAX lowers its two integers of one bit as pred.
_TYPE_NAMES = """
    pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 bf16 c64 c128 f8e5m2 f8e4m3fn f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz
    s4 u4 token s2 u2 f8e4m3 f8e3m4 f8e8m0fnu f4e2m1fn pred pred f6e2m3fn f6e3m2fn f8e5m3fnu
"""
TYPES = {number: BY_NAME[name] for number, name in enumerate(_TYPE_NAMES.split(), 1)}
TYPE_NUMBERS = {dtype: number for number, dtype in reversed(TYPES.items())}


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


class Integers(Structure):
    _fields_ = (("items", POINTER(c_int64)), ("count", c_size_t))

    def as_tuple(self) -> tuple[int, ...]:
        return tuple(self.items[: self.count])


class Ragged(Structure):
    """A list of sequences."""

    _fields_ = (("count", c_size_t), ("items", POINTER(c_char)), ("lengths", POINTER(c_char)))


def pointer(kind: Any, values: Sequence[Any]) -> Any:
    """To a C array, which lives as long as any record that is given the pointer."""
    return ctypes.cast((kind * len(values))(*values), POINTER(c_char))


def span(kind: Any, values: Sequence[Any]) -> Span:
    return Span(pointer(kind, values), len(values))


def handles(records: Sequence[Structure]) -> Span:
    return span(c_void_p, list(map(ctypes.addressof, records)))


def integers(values: Sequence[int]) -> Integers:
    return Integers((c_int64 * len(values))(*values), len(values))


def text(string: str | bytes) -> Span:
    data = string.encode(errors="backslashreplace") if isinstance(string, str) else string
    return Span(ctypes.cast(c_char_p(data), POINTER(c_char)), len(data))


def texts(strings: Sequence[bytes]) -> Ragged:
    """An empty list has null pointers, as C++'s has."""
    lists = [pointer(c_char_p, strings), pointer(c_size_t, list(map(len, strings)))] if strings else []
    return Ragged(len(strings), *lists)


class Deletable(Structure):
    """The caller passes `owner` to `deleter` when it is done with the value."""

    _fields_ = (("value", Span), ("owner", c_void_p), ("deleter", c_void_p))


_FREE = ctypes.cast(ctypes.CDLL(None).free, c_void_p).value


def lent(value: Span) -> Deletable:
    """Freeing a null owner does nothing."""
    return Deletable(value, None, _FREE)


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


def keep(value: Kept) -> Kept:
    """Take a reference that outlasts the end of the interpreter, unless native code drops it."""
    ctypes.pythonapi.Py_IncRef(py_object(value))
    return value


class Owned(Structure):
    """A record that Python makes, and jaxlib destroys. `object` is null in one that lasts for ever."""

    _fields_: ClassVar[Any] = (("object", c_void_p),)

    def hand_over(self) -> int:
        self.object = id(keep(self))
        return ctypes.addressof(self)

    def owner(self) -> Any:
        """From a pointer to the record, back to the Python object that was handed over."""
        return ctypes.cast(self.object, py_object).value


class Failure(Owned):
    _fields_ = (("code", c_int), ("message", Span))


def failure(code: Code, message: str) -> Failure:
    return Failure(None, code, text(message))


class Memory(Structure):
    _fields_ = (
        ("id", c_int),
        ("kind_id", c_int),
        ("kind", Span),
        ("device", c_void_p),
        ("devices", Span),  # that one alone
        ("put", py_object),  # `Device.put`
        ("is_on_host", ctypes.c_bool),
    )


class Usage(Structure):
    """Of a device's buffers."""

    _fields_ = (("bytes", c_int64), ("peak_bytes", c_int64), ("largest_bytes", c_int64), ("buffers_made", c_int64))


class Device(Structure):
    """Serves as its own description too."""

    _fields_ = (
        ("id", c_int),
        ("description", c_void_p),
        ("kind", Span),
        ("short_name", Span),
        ("long_name", Span),
        ("memories", Span),
        ("default_memory", POINTER(Memory)),
        ("usage", Usage),
        ("gpu_bytes", c_int64),  # or 0 for the host's memory
    )


class Client(Owned):
    _fields_ = (("name", Span), ("version", Span), ("devices", Span), ("memories", Span), ("gpu_number", c_int))


class Layout(Structure):
    _fields_ = (
        ("spelt", Deletable),
        ("in_order", py_object),  # from one of the device's buffers to a NumPy array whose memory has this layout
        ("is_row_major", ctypes.c_bool),
    )


class Layouts(Structure):
    _fields_ = (("count", c_size_t), ("items", POINTER(c_char)))

    @staticmethod
    def of(layouts: Sequence[Layout]) -> Layouts:
        return Layouts(len(layouts), handles(layouts).start)


class Buffer(Structure):
    """Native code makes these, with the dimensions right behind."""

    _fields_ = (
        ("type", c_int),
        ("dims", Integers),
        ("memory", POINTER(Memory)),
        ("device", c_void_p),
        ("bytes", c_size_t),
        ("layout", POINTER(Layout)),
        ("array", POINTER(cpython.Object)),  # one of the device's buffers, or a shard
        ("host", POINTER(cpython.Array)),  # the same as a NumPy array in that layout, once someone has asked for that
        ("holds", c_size_t),  # on both: 1 until the buffer is deleted, and 2 for each borrower
        ("ticket", c_int64),  # the array has its values once the queue has come so far
        ("long_calls", c_int64),  # how many there had been when a call gave it, or 0
    )


class Result(Structure):
    """What a program knows of one of the buffers that it gives."""

    _fields_ = (("type", c_int), ("dims", Integers), ("memory", POINTER(Memory)), ("layout", POINTER(Layout)))


class Pace(Structure):
    """What `pacing.py` has measured of a program."""

    _fields_ = (
        ("took", c_int64),  # in its latest run, or 0
        ("took_before", c_int64),
        ("elsewhere", c_int64),  # these two are the script's totals at its latest call
        ("waits", c_int64),
    )


class Loaded(Owned):
    """Serves as both an executable and a loaded executable."""

    _fields_ = (
        ("function", py_object),  # from and to the buffers of each array in turn, one for each device
        ("queueing", py_object),  # null, or the like, which leaves the work to the queue or else gives NotImplemented
        ("pace", POINTER(Pace)),
        ("parameter_count", c_size_t),
        ("is_donated", POINTER(ctypes.c_bool)),
        ("results", POINTER(Result)),  # in the same order
        ("result_count", c_size_t),
        ("name", Span),
        ("devices", Span),
        ("device_count", c_size_t),
        ("logical_ids", Span),
        ("assignment", Deletable),
        ("result_types", Span),
        ("result_dims", Ragged),
        ("result_memories", Ragged),
        ("parameter_memories", Ragged),
        ("result_shardings", Ragged),
        ("parameter_shardings", Ragged),
        ("result_layouts", Layouts),
        ("parameter_layouts", Layouts),
    )
