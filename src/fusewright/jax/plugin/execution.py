"""Runs a program on PJRT's buffers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from ctypes import POINTER, Structure, c_bool, c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_void_p

from fusewright.backends.cpu import cpython as py
from fusewright.backends.cpu import libc
from fusewright.backends.llvm.builder import (
    Value,
    at,
    compare_and_swap,
    each,
    function,
    ret,
    select,
    unless,
    variable,
    when,
)
from fusewright.jax.plugin import pacing, queue
from fusewright.jax.plugin.buffers import BORROWED, DELETED, LIVE, borrow, give_back, new_buffer
from fusewright.jax.plugin.entries import native
from fusewright.jax.plugin.events import READY, Event
from fusewright.jax.plugin.records import Buffer, Failure, Integers, Loaded
from fusewright.jax.plugin.references import INTERRUPTED, enter_python, lasting, leave_python, take_exception

_Object, _Lists = POINTER(py.Object), POINTER(POINTER(POINTER(Buffer)))
_PyObject_CallMethod = py.python_function("PyObject_CallMethod", _Object, c_void_p, c_char_p, c_char_p, ...)
_PyObject_CallObject = py.python_function("PyObject_CallObject", _Object, c_void_p, c_void_p)
_PyTuple_GetItem = py.python_function("PyTuple_GetItem", _Object, c_void_p, c_ssize_t)
_TUPLE = lasting("tuple", tuple)


class _Options(Structure):
    _fields_ = (("header_and_channels", c_void_p * 6), ("launch_id", c_int), ("not_to_donate", Integers))


@contextlib.contextmanager
def _each_buffer(args: Value, arrays: Value) -> Iterator[tuple[Value, Value, Value]]:
    """An array's number, a device's, and the place of that buffer among those that `Loaded.function` has."""
    with each(arrays) as n, each(args.device_count) as device:
        yield n, device, n * args.device_count + device


@native(
    "LoadedExecutable_Execute",
    loaded=POINTER(Loaded),
    options=POINTER(_Options),
    arguments=_Lists,
    device_count=c_size_t,
    count=c_size_t,
    results=_Lists,
    events=POINTER(Event),
)
def _execute(args: Value) -> Value:
    state, error = enter_python(), variable(POINTER(Failure), None)
    with _each_buffer(args, args.count) as (n, device, _), unless(borrow(args.arguments[device][n])):
        error.value = DELETED
    with unless(error.value):
        with unless(results := _run(args)):
            error.value = take_exception()
        # An error would become a JaxRuntimeError, which leaves the user's `try` before Python looks for what is
        # pending. So an interrupted call succeeds, with deleted results that KeyboardInterrupt then hides.
        with when(select(error.value, error.value == INTERRUPTED, True)):
            error.value = None
            _deliver(args, results)
            py.Py_DecRef(results)
    with _each_buffer(args, args.count) as (n, device, _):
        give_back(args.arguments[device][n])
    leave_python(state)
    return error.value


@function(_Object, *_execute.params)
def _run(args: Value) -> Value:
    """Returns a buffer or a tuple of them, or null with an exception."""
    with unless(arrays := py.PyTuple_New(args.count * args.device_count)):
        ret(None)
    with _each_buffer(args, args.count) as (n, device, place):
        with unless(array := _argument(args.loaded, args.options, args.arguments[device][n], n)):
            py.Py_DecRef(arrays)
            ret(None)
        py.PyTuple_SetItem(arrays, place, array)
    results = _call(args.loaded, arrays)
    py.Py_DecRef(arrays)
    return results


@function(_Object, POINTER(Loaded), c_void_p)
def _call(loaded: Value, arrays: Value) -> Value:
    """What is not queued waits for all that is, which may be writing its arguments, or reading what it overwrites."""
    with when(pacing.begin_call(loaded.pace)), when(loaded.queueing):
        pacing.make_room(loaded.pace)
        with when((queued := _PyObject_CallObject(loaded.queueing, arrays)) != py.Py_NotImplemented):
            ret(queued)
        py.Py_DecRef(queued)
    queue.wait_without_gil(queue.latest_ticket())
    start = libc.nanoseconds()
    results = _PyObject_CallObject(loaded.function, arrays)
    pacing.note_run(loaded.pace, libc.nanoseconds() - start)
    return results


@function(_Object, POINTER(Loaded), POINTER(_Options), POINTER(Buffer), c_int64)
def _argument(loaded: Value, options: Value, buffer: Value, n: Value) -> Value:
    """A new reference to what the program gets for a buffer.

    A donated buffer is deleted, unless something else is borrowing it: a NumPy view, another thread, or another
    argument. Then, as on JAX's CPU platform, the program overwrites a copy.
    """
    with when(n < loaded.parameter_count), when(loaded.is_donated[n]):
        is_taken = variable(c_bool, True)
        with each(options.not_to_donate.count) as k, when(options.not_to_donate.items[k] == n):
            is_taken.value = False
        with when(is_taken.value):
            is_taken.value = compare_and_swap(at(buffer).holds, LIVE + BORROWED, BORROWED)
        with unless(is_taken.value):
            queue.wait_without_gil(buffer.ticket)
            ret(_PyObject_CallMethod(buffer.array, b"copy", None))
    py.Py_IncRef(buffer.array)
    return buffer.array


def _deliver(args: Value, results: Value) -> None:
    """Makes a buffer of each result, or deleted ones if `results` is null."""
    ticket, long_calls = queue.latest_ticket(), pacing.end_call(args.loaded.pace)
    with when(args.events), each(args.device_count) as device:
        args.events[device] = READY  # JAX waits for these only for the sake of effects, which are never queued
    with _each_buffer(args, args.loaded.result_count) as (n, device, place):
        array, known = variable(_Object, results), args.loaded.results[place]
        with when(results), when(results.type == _TUPLE):
            array.value = _PyTuple_GetItem(results, place)
        py.Py_IncRef(array.value)
        args.results[device][n] = made = new_buffer(known.type, known.dims, known.memory, known.layout, array.value)
        made.ticket, made.long_calls = ticket, long_calls
