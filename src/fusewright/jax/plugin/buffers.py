"""PJRT's buffers. Each owns one of ours, which stays for as long as anything borrows it."""

from __future__ import annotations

import contextlib
import ctypes
import math
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char, c_int, c_int64, c_size_t, c_uint, c_void_p
from typing import Any

import numpy as np

from fusewright.backends.cpu import cpython as py
from fusewright.backends.cpu import libc
from fusewright.backends.llvm.builder import (
    Operand,
    Value,
    at,
    atomic_add,
    atomic_and,
    atomic_load,
    atomic_swap,
    cast,
    compare_and_swap,
    copy_bytes,
    each,
    function,
    otherwise,
    ret,
    select,
    unless,
    variable,
    when,
)
from fusewright.errors import Error
from fusewright.ir.graph.dtypes import TOKEN
from fusewright.jax.plugin import pacing, queue, usage
from fusewright.jax.plugin.entries import answer_always, answer_with_field, native
from fusewright.jax.plugin.events import READY, Event
from fusewright.jax.plugin.layouts import row_major
from fusewright.jax.plugin.records import (
    TYPES,
    Buffer,
    Code,
    Device,
    Failure,
    Integers,
    Layout,
    Memory,
    Span,
    failure,
    keep,
)
from fusewright.jax.plugin.references import allocate, drop, enter_python, lasting, leave_python, take_exception
from fusewright.runtime.arguments import address_of

LIVE, BORROWED = 1, 2  # in a buffer's `holds`
DELETED = lasting("deleted", failure(Code.INVALID_ARGUMENT, "Buffer has been deleted or donated."))
DLPACK_COPY: ContextVar[bool | None] = ContextVar("copy", default=None)  # the `copy` that `from_dlpack` was given
SHOWN: ContextVar[Any] = ContextVar("shown", default=None)  # see `_address`

_ALIGNMENT = 16  # what NumPy's own arrays have. As on XLA, `copy=False` refuses less
_C_CONTIGUOUS = 1
_LARGE_BYTES = 1 << 16
_UNKNOWN_TYPE = lasting("unknown_type", failure(Code.UNIMPLEMENTED, "Fusewright has no arrays of this element type"))
_SHOW = lasting("show", SHOWN.set)
_Buffer, _Array = POINTER(Buffer), POINTER(py.Array)


class _Type(Structure):
    _fields_ = (("dtype", c_void_p), ("itemsize", c_size_t))


_ROWS = [
    _Type(id(keep(dtype.numpy)) if dtype.has_numpy and dtype is not TOKEN else None, dtype.itemsize)
    for dtype in TYPES.values()
]
_TYPES = lasting("types", (_Type * (len(_ROWS) + 1))(_Type(), *_ROWS))


@function(_Buffer, c_int, POINTER(Integers), POINTER(Memory), POINTER(Layout), POINTER(py.Object))
def new_buffer(kind: Value, dims: Value, memory: Value, layout: Value, array: Value) -> Value:
    """Takes over the reference to the array. With none, the buffer is deleted from the start."""
    dims_bytes = dims.count * ctypes.sizeof(c_int64)
    buffer = allocate(Buffer, dims_bytes)
    buffer.dims.items, buffer.dims.count = cast(buffer + 1, c_void_p), dims.count
    copy_bytes(buffer.dims.items, dims.items, dims_bytes)
    buffer.type, buffer.memory, buffer.device, buffer.bytes = kind, memory, memory.device, _TYPES()[kind].itemsize
    with each(dims.count) as axis:
        buffer.bytes *= dims.items[axis]
    buffer.array, buffer.host, buffer.holds = array, None, select(array, LIVE, 0)
    buffer.layout, buffer.ticket, buffer.long_calls = layout, 0, 0
    with unless(array):
        ret(buffer)
    usage.note_made(buffer)
    with when(layout.is_row_major & (array.type == py.PyArray_Type)), when(cast(array, _Array).flags & _C_CONTIGUOUS):
        py.Py_IncRef(array)
        buffer.host = cast(array, _Array)
    return buffer


@function(c_bool, _Buffer)
def borrow(buffer: Value) -> Value:
    """Keeps the array until `give_back`, which must follow in any case. Returns whether the buffer still has one."""
    return atomic_add(at(buffer).holds, BORROWED) & LIVE


@function(None, _Buffer)
def give_back(buffer: Value) -> None:
    with when(atomic_add(at(buffer).holds, -BORROWED) == BORROWED):
        _release(buffer)


@function(None, _Buffer)
def _release(buffer: Value) -> None:
    host, array = atomic_swap(at(buffer).host, None), atomic_swap(at(buffer).array, None)
    with when(array):
        usage.note_freed(buffer)
    for held in (host, array):
        drop(held, buffer.bytes >= _LARGE_BYTES)


def _delete(buffer: Value) -> None:
    with when(atomic_and(at(buffer).holds, ~LIVE) == LIVE):
        _release(buffer)


@contextlib.contextmanager
def _making(error: Value, made: Value) -> Iterator[None]:
    """What is inside runs if Python made the object. Otherwise `error` is set."""
    with when(made):
        yield
    with otherwise():
        error.value = take_exception()


@function(POINTER(Failure), _Buffer)
def _borrow_on_host(buffer: Value) -> Value:
    """Unless it fails, the buffer has its `host`, and is borrowed. For a row-major array that needs no Python."""
    error = variable(POINTER(Failure), None)
    with unless(borrow(buffer)):
        error.value = DELETED
    pacing.note_wanted(buffer)
    queue.wait_for(buffer.ticket)
    with unless(error.value), unless(atomic_load(at(buffer).host)):
        state = enter_python()
        host = cast(py.PyObject_CallFunction(buffer.layout.in_order, b"O", buffer.array), _Array)
        with _making(error, host), unless(compare_and_swap(at(buffer).host, None, host)):
            py.Py_DecRef(host)
        leave_python(state)
    with when(error.value):
        give_back(buffer)
    return error.value


@contextlib.contextmanager
def _on_host(buffer: Value) -> Iterator[Value]:
    with when(error := _borrow_on_host(buffer)):
        ret(error)
    yield buffer.host.data
    give_back(buffer)


@native("Buffer_Delete", buffer=_Buffer)
def _delete_buffer(args: Value) -> None:
    _delete(args.buffer)


@native("Buffer_Destroy", buffer=_Buffer)
def _destroy(args: Value) -> None:
    """jaxlib keeps a buffer for as long as it borrows from it."""
    with when(args.buffer):
        _delete(args.buffer)
        libc.free(args.buffer)


@native("Buffer_IsDeleted", buffer=_Buffer, is_deleted=c_bool)
def _is_deleted(args: Value) -> None:
    args.is_deleted = atomic_load(at(args.buffer).holds) & LIVE == 0


@native("Buffer_IncreaseExternalReferenceCount", buffer=_Buffer)
def _lend(args: Value) -> Value:
    return _borrow_on_host(args.buffer)


@native("Buffer_DecreaseExternalReferenceCount", buffer=_Buffer)
def _take_back(args: Value) -> None:
    give_back(args.buffer)


@native("Buffer_OpaqueDeviceMemoryDataPointer Buffer_UnsafePointer", buffer=_Buffer, data=c_void_p)
def _address(args: Value) -> Operand:
    """A buffer on a GPU has none on the host. It shows `resident.py`, which alone asks, what it holds instead."""
    with when(args.buffer.memory.is_on_host):
        with _on_host(args.buffer) as data:
            args.data = data
        ret(None)
    state, error = enter_python(), variable(POINTER(Failure), DELETED)
    with when(borrow(args.buffer)), _making(error, shown := py.PyObject_CallFunction(_SHOW, b"O", args.buffer.array)):
        error.value, args.data = None, None
        py.Py_DecRef(shown)
    give_back(args.buffer)
    leave_python(state)
    return error.value


@native("Buffer_IsOnCpu", buffer=_Buffer, is_on_cpu=c_bool)
def _is_on_cpu(args: Value) -> None:
    args.is_on_cpu = args.buffer.memory.is_on_host


@native("Buffer_ToHostBuffer", buffer=_Buffer, layout=c_void_p, target=c_void_p, bytes=c_size_t, event=Event)
def _to_host(args: Value) -> None:
    """jaxlib's other threads misread the array if this lets go of the GIL. The layout is always the buffer's own."""
    args.bytes, args.event = args.buffer.bytes, READY
    with _on_host(args.buffer) as data, when(args.target):
        copy_bytes(args.target, data, args.bytes)


def _put(error: Value, made: Value, kind: Value, dims: Value, memory: Value, layout: Value, array: Value) -> None:
    """`made` gets a new buffer, with a copy of the array."""
    copy = py.PyObject_CallFunction(memory.put, b"O", array)
    with _making(error, copy):
        made.value = new_buffer(kind, dims, memory, layout, copy)


@native("Buffer_CopyToMemory", buffer=_Buffer, memory=POINTER(Memory), made=_Buffer)
def _copy(args: Value) -> Value:
    buffer, state, error = args.buffer, enter_python(), variable(POINTER(Failure), DELETED)
    with when(borrow(buffer)):
        error.value = None
        queue.wait_without_gil(buffer.ticket)
        _put(error, at(args).made, buffer.type, buffer.dims, args.memory, buffer.layout, buffer.array)
    give_back(buffer)
    leave_python(state)
    return error.value


def _dtype(kind: Value) -> Value:
    with unless(dtype := _TYPES()[select(cast(kind, c_uint) <= len(TYPES), kind, 0)].dtype):
        ret(_UNKNOWN_TYPE)
    return dtype


@native(
    "Client_BufferFromHostBuffer",
    client=c_void_p,
    data=c_void_p,
    type=c_int,
    dims=Integers,
    strides=Integers,
    semantics=c_int,
    device=POINTER(Device),
    memory=POINTER(Memory),
    layout=c_void_p,
    event=Event,
    made=_Buffer,
)
def _from_host(args: Value) -> Value:
    """Always a copy, so that what is later written to a NumPy array never shows in JAX's."""
    dtype, strides = _dtype(args.type), select(args.strides.count, args.strides.items, None)
    with unless(args.memory):
        args.memory = args.device.default_memory
    state, error = enter_python(), variable(POINTER(Failure), None)
    py.Py_IncRef(dtype)
    view = py.PyArray_NewFromDescr(
        py.PyArray_Type, dtype, args.dims.count, args.dims.items, strides, args.data, 0, None
    )
    with _making(error, view):
        _put(error, at(args).made, args.type, args.dims, args.memory, row_major(args.dims), view)
        py.Py_DecRef(view)
    leave_python(state)
    args.event = READY
    return error.value


class _ViewLayout(Structure):
    _fields_ = (("headers", c_void_p * 4), ("minor_to_major", Integers))


class _View(Structure):
    """The inputs of `Client_CreateViewOfDeviceBuffer`."""

    _fields_ = (
        ("data", c_void_p),
        ("dims", Integers),
        ("type", c_int),
        ("layout", POINTER(_ViewLayout)),
        ("device", c_void_p),
        ("on_delete", CFUNCTYPE(None, c_void_p, c_void_p)),
        ("on_delete_argument", c_void_p),
    )


def take_on_host(view: np.ndarray, copy: bool | None) -> np.ndarray:
    if copy is False and view.size and address_of(view) % _ALIGNMENT:
        raise Error(f"the array is not aligned to {_ALIGNMENT} bytes.")  # in the words that JAX looks for
    is_slow = not (view.flags.c_contiguous and view.flags.aligned)  # since each call would copy it
    return view.copy() if copy or (copy is None and is_slow) else view


TAKE_TENSOR: ContextVar[Callable[[np.ndarray, bool | None], Any]] = ContextVar("take", default=take_on_host)


def _view_of(address: int) -> Any:
    """It is read-only, so a program to which it is donated overwrites a copy."""
    view = _View.from_buffer_copy(_View.from_address(address))
    dims, dtype = view.dims.as_tuple(), TYPES[view.type].numpy
    order = view.layout.contents.minor_to_major.as_tuple()[::-1]
    byte_count = dtype.itemsize * math.prod(dims)
    memory: Any = (c_char * byte_count).from_address(view.data) if byte_count else (c_char * 0)()
    array = np.ndarray([dims[axis] for axis in order], dtype, memory).transpose(np.argsort(order))
    array.flags.writeable = False
    taken = TAKE_TENSOR.get()(array, DLPACK_COPY.get())
    if view.on_delete:
        weakref.finalize(memory, view.on_delete, view.data, view.on_delete_argument).atexit = False
    return taken


_VIEW_OF = lasting("view_of", _view_of)


@native(
    "Client_CreateViewOfDeviceBuffer",
    client=c_void_p,
    view=_View,
    stream=c_void_p,
    made=_Buffer,
    memory=POINTER(Memory),
)
def _from_dlpack(args: Value) -> Operand:
    _dtype(args.view.type)
    state, error = enter_python(), variable(POINTER(Failure), None)
    array = py.PyObject_CallFunction(_VIEW_OF, b"K", args.view)
    with _making(error, array):
        args.made = new_buffer(args.view.type, args.view.dims, args.memory, row_major(args.view.dims), array)
    leave_python(state)
    return error.value


answer_always("Buffer_DynamicDimensionIndices", Span())
answer_with_field("Buffer_ElementType", Buffer.type)
answer_with_field("Buffer_Dimensions Buffer_UnpaddedDimensions", Buffer.dims)
answer_with_field("Buffer_Memory", Buffer.memory)
answer_with_field("Buffer_Device", Buffer.device)
answer_with_field("Buffer_OnDeviceSizeInBytes", Buffer.bytes)
