"""The native side: a list of jobs that threads take in order, and the two kinds of job.

A thread runs jobs only while it has a seat, and each seat has its own target machines, which two cannot share.
"""

from __future__ import annotations

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_void_p
from typing import Any

import llvmlite.binding as llvm

from fusewright.backends.cpu import libc
from fusewright.backends.llvm.builder import (
    External,
    Value,
    at,
    atomic_load,
    atomic_store,
    bound,
    cast,
    each,
    fill_bytes,
    function,
    leave,
    local,
    loop,
    otherwise,
    unless,
    variable,
    when,
)

OBJECT_FILE, LIBRARY = 2, 3  # llvmlite's kinds of input. A library with no name is the process.
MOST_SEATS = 8  # Python cannot keep more threads busy
_HELPER = 0  # the seat of a thread of Python's
Run = CFUNCTYPE(None, c_void_p, c_int64)  # a job, and the seat of its thread
_STANDARD_ERROR = 2


class Job(Structure):
    _fields_ = (("next", c_void_p), ("run", Run), ("is_pending", c_int64))


class Generation(Structure):
    _fields_ = (("job", Job), ("machines", POINTER(c_void_p)), ("module", c_void_p), ("buffer", c_void_p))


class Input(Structure):
    _fields_ = (("kind", c_uint8), ("start", c_char_p), ("size", c_size_t))


class Export(Structure):
    _fields_ = (("name", c_char_p), ("address", c_void_p))


class Linking(Structure):
    _fields_ = (
        ("job", Job),
        ("count", c_size_t),
        ("inputs", POINTER(Input)),
        ("makers", POINTER(POINTER(Generation))),  # for each input null, or the earlier job that makes it
        ("linker", c_void_p),
        ("place", c_char_p),
        ("export", Export),
        ("tracker", c_void_p),
    )


class _State(Structure):
    _fields_ = (
        ("mutex", libc.Opaque),
        ("has_progressed", libc.Opaque),  # a condition
        ("linker_mutex", libc.Opaque),
        ("first", POINTER(Job)),
        ("last", POINTER(Job)),
        ("is_taken", c_bool * MOST_SEATS),
    )


def _of_llvmlite(name: str, returns: Any, *params: Any) -> External:
    address = ctypes.cast(getattr(llvm.ffi.lib, f"LLVMPY_{name}")._cfn, c_void_p).value
    return External(name, returns, *params, address=address)


def _lasting(name: str, record: Any) -> Any:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(record))  # a thread may outlive the interpreter
    return bound(name, record)


_emit = _of_llvmlite("TargetMachineEmitToMemory", c_void_p, c_void_p, c_void_p, c_int, c_void_p)
_buffer_start = _of_llvmlite("GetBufferStart", c_char_p, c_void_p)
_buffer_size = _of_llvmlite("GetBufferSize", c_size_t, c_void_p)
_link = _of_llvmlite("LLJIT_Link", c_void_p, c_void_p, c_char_p, *[c_void_p, c_size_t] * 3, c_void_p)
_dispose = _of_llvmlite("LLJIT_Dylib_Tracker_Dispose", c_bool, c_void_p, c_void_p)
_STATE = _lasting("state", _State())
_FAILURE = _lasting("failure", ctypes.create_string_buffer(b"Fusewright: internal error in LLVM: %s\n"))


@function(None)
def reset() -> None:
    """At first, and in the child of a fork, which has no threads."""
    state = _STATE()
    for mutex in (state.mutex, state.linker_mutex):
        libc.pthread_mutex_init(mutex, None)
    libc.pthread_cond_init(state.has_progressed, None)
    fill_bytes(state.is_taken, 0, MOST_SEATS)


@function(c_bool, POINTER(Job), c_int64)
def submit(job: Value, seats: Value) -> Value:
    """Starts a thread if a seat is free. If none is running even then, it returns false, and the job needs help."""
    has_thread = variable(c_bool, False)
    with libc.holding((state := _STATE()).mutex):
        with when(state.first):
            state.last.next = job
        with otherwise():
            state.first = job
        state.last, job.is_pending = job, 1
        with each(seats, start=_HELPER + 1) as seat:
            with unless(state.is_taken[seat]):
                with unless(libc.pthread_create(thread := local(c_void_p), None, _serve, cast(seat, c_void_p))):
                    libc.pthread_detach(thread.value)
                    state.is_taken[seat], has_thread.value = True, True
                leave()
            has_thread.value = True
    return has_thread.value


@function(None, c_int64)
def _run_first(seat: Value) -> None:
    """With the lock held. Once a job is done, its memory may go."""
    state = _STATE()
    job = state.first
    state.first = job.next
    libc.pthread_mutex_unlock(state.mutex)
    job.run(job, seat)
    libc.pthread_mutex_lock(state.mutex)
    atomic_store(at(job).is_pending, 0)
    libc.pthread_cond_broadcast(state.has_progressed)


@function(c_void_p, c_void_p)
def _serve(argument: Value) -> None:
    """A thread ends when no job is left."""
    seat = cast(argument, c_int64)
    with libc.holding((state := _STATE()).mutex):
        with loop():
            with unless(state.first):
                leave()
            _run_first(seat)
        state.is_taken[seat] = False


@function(None, POINTER(Job))
def help_with(job: Value) -> None:
    """Unless it is done, runs one job or waits for one. Python can look for Ctrl-C before it asks again."""
    with libc.holding((state := _STATE()).mutex), when(job.is_pending):
        with when(cast(state.first, c_bool) & ~state.is_taken[_HELPER]):
            state.is_taken[_HELPER] = True
            _run_first(_HELPER)
            state.is_taken[_HELPER] = False
        with otherwise():
            libc.pthread_cond_wait(state.has_progressed, state.mutex)


@function(None, POINTER(Job))
def _wait_for(job: Value) -> None:
    with when(atomic_load(at(job).is_pending)), libc.holding((state := _STATE()).mutex), loop():
        with unless(job.is_pending):
            leave()
        libc.pthread_cond_wait(state.has_progressed, state.mutex)


def _required(outcome: Value, message: Value) -> Value:
    """The text has been verified. LLVM itself ends the process if it then fails, as for want of memory."""
    with unless(outcome):
        libc.dprintf(_STANDARD_ERROR, _FAILURE(), message.value)
        libc.abort()
    return outcome


@function(None, POINTER(Generation), c_int64)
def generate(generation: Value, seat: Value) -> None:
    message = local(c_char_p)
    generation.buffer = _required(_emit(generation.machines[seat], generation.module, 1, message), message)


@function(None, POINTER(Linking), c_int64)
def link(linking: Value, seat: Value) -> None:
    with each(linking.count) as n, when(maker := linking.makers[n]):
        _wait_for(maker.job)
        linking.inputs[n].start, linking.inputs[n].size = _buffer_start(maker.buffer), _buffer_size(maker.buffer)
    message = local(c_char_p)
    with libc.holding(_STATE().linker_mutex):
        tracker = _link(
            linking.linker, linking.place, linking.inputs, linking.count, None, 0, linking.export, 1, message
        )
    linking.tracker = _required(tracker, message)


@function(c_void_p, POINTER(Linking))
def await_entry(linking: Value) -> Value:
    _wait_for(linking.job)
    return linking.export.address


@function(None, POINTER(Linking))
def unload(linking: Value) -> None:
    _wait_for(linking.job)
    with libc.holding(_STATE().linker_mutex):
        _dispose(linking.tracker, local(c_char_p))
