"""How native code enters Python, gives up references, and reports exceptions.

jaxlib calls getters and destructors with an exception pending, under its own locks, and while the interpreter exits.
So none of those touches Python: a reference that has to go waits on a list until something calls `enter_python`.
"""

from __future__ import annotations

import ctypes
import threading
import traceback
from ctypes import POINTER, Structure, c_bool, c_int, c_uint8, c_void_p
from typing import Any

from jax.errors import JaxRuntimeError

from fusewright.backends.cpu import cpython as py
from fusewright.backends.cpu import libc
from fusewright.backends.llvm.builder import (
    Imported,
    Value,
    at,
    atomic_load,
    atomic_store,
    atomic_swap,
    bound,
    cast,
    compare_and_swap,
    function,
    leave,
    loop,
    ret,
    unless,
    variable,
    when,
)
from fusewright.errors import Error, OutOfMemory
from fusewright.jax.plugin.records import Code, Failure, failure, keep

_PyErr_NormalizeException = py.python_function("PyErr_NormalizeException", None, *[c_void_p] * 3)
_PyException_SetTraceback = py.python_function("PyException_SetTraceback", c_int, c_void_p, c_void_p)
_PyLong_AsVoidPtr = py.python_function("PyLong_AsVoidPtr", POINTER(Failure), c_void_p)
_Py_AddPendingCall = py.python_function("Py_AddPendingCall", c_int, c_void_p, c_void_p)
_Py_IsInitialized = py.python_function("Py_IsInitialized", c_int)
leave_python = py.PyGILState_Release
LASTING: list[Imported] = []


def lasting(name: str, value: Any) -> Imported:
    """A record or an object for native code, which may run after the interpreter has ended."""
    LASTING.append(symbol := bound(name, keep(value)))
    return symbol


def allocate(record: Any, extra_bytes: Value | int = 0) -> Value:
    """Of small records only, and unchecked: jaxlib's own allocations around them would abort."""
    return cast(libc.malloc(extra_bytes + ctypes.sizeof(record)), POINTER(record))


def _status(error: Error) -> tuple[Code, str]:
    return Code.RESOURCE_EXHAUSTED if isinstance(error, OutOfMemory) else Code.INVALID_ARGUMENT, f"Fusewright: {error}"


def jax_error(error: Error) -> Any:
    """What jaxlib would raise, had the error come through PJRT."""
    code, message = _status(error)
    return JaxRuntimeError(f"{code.name}: {message}")


def _report(exception: BaseException) -> int:
    """The PJRT error for an exception. What is not ours, such as a signal handler's, is raised for the main thread."""
    if isinstance(exception, Error):
        return failure(*_status(exception)).hand_over()
    if isinstance(exception, MemoryError):
        return failure(Code.RESOURCE_EXHAUSTED, f"Fusewright: out of memory: {exception}").hand_over()
    if threading.current_thread() is threading.main_thread():
        try:
            raise exception
        finally:
            del exception  # its traceback holds this frame, and the cycle would keep the call's arrays
    return failure(Code.INTERNAL, "".join(traceback.format_exception(exception))).hand_over()


class _Dropped(Structure):
    _fields_ = (("next", c_void_p), ("object", c_void_p))


class _Raised(Structure):
    _fields_ = (("kind", c_void_p), ("exception", c_void_p), ("traceback", c_void_p))


INTERRUPTED = lasting("interrupted", failure(Code.CANCELLED, "Fusewright was interrupted"))
_REPORT = lasting("report", _report)
_DROPPED = lasting("dropped", (POINTER(_Dropped) * 1)())
_IS_SCHEDULED = lasting("is_scheduled", c_uint8())  # whether Python has been asked to empty that list


@function(None, c_void_p, c_bool)
def drop(reference: Value, is_large: Value) -> None:
    """From any thread. If the object holds much memory, the main thread is asked not to wait for our next call."""
    with unless(reference):
        ret()
    node = allocate(_Dropped)
    node.object = reference
    with loop():
        node.next = first = atomic_load(_DROPPED())
        with when(compare_and_swap(_DROPPED(), first, node)):
            leave()
    with unless(is_large & (_Py_IsInitialized() != 0)):
        ret()
    with unless(atomic_swap(_IS_SCHEDULED(), 1)), when(_Py_AddPendingCall(_collect_when_asked, None)):
        atomic_store(_IS_SCHEDULED(), 0)


@function(None)
def collect() -> None:
    node = variable(POINTER(_Dropped), atomic_swap(_DROPPED(), None))
    with loop():
        with unless(dropped := node.value):
            leave()
        node.value = dropped.next
        py.Py_DecRef(dropped.object)
        libc.free(dropped)


@function(c_int, c_void_p)
def _collect_when_asked(unused: Value) -> int:
    atomic_store(_IS_SCHEDULED(), 0)
    collect()
    return 0


@function(c_int)
def enter_python() -> Value:
    """Returns what `leave_python` takes."""
    state = py.PyGILState_Ensure()
    collect()
    return state


@function(POINTER(Failure))
def take_exception() -> Value:
    """The error for the exception that is set.

    If `_report` raises instead, as it does for Ctrl-C, the main thread will raise that as soon as it runs Python again.
    """
    raised = allocate(_Raised)
    fields = at(raised).kind, at(raised).exception, at(raised).traceback
    py.PyErr_Fetch(*fields)
    _PyErr_NormalizeException(*fields)
    with when(raised.traceback):
        _PyException_SetTraceback(raised.exception, raised.traceback)
    address = py.PyObject_CallFunction(_REPORT, b"O", raised.exception)
    for field in fields:
        py.Py_DecRef(field.value)
    with unless(address):
        py.PyErr_Fetch(*fields)
        _Py_AddPendingCall(_raise_postponed, raised)
        ret(INTERRUPTED)
    libc.free(raised)
    error = _PyLong_AsVoidPtr(address)
    py.Py_DecRef(address)
    return error


@function(c_int, POINTER(_Raised))
def _raise_postponed(raised: Value) -> int:
    py.PyErr_Restore(raised.kind, raised.exception, raised.traceback)
    libc.free(raised)
    return -1


@function(POINTER(Failure), c_void_p, c_void_p)
def call_python(callee: Value, arguments: Value) -> Value:
    """The callee gets the address of the struct of arguments."""
    state, error = enter_python(), variable(POINTER(Failure), None)
    returned = py.PyObject_CallFunction(callee, b"K", arguments)
    with unless(returned):
        error.value = take_exception()
    py.Py_DecRef(returned)
    leave_python(state)
    return error.value
