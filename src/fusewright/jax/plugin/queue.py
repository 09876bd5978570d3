"""The calls that have returned before their work was done, and how to wait for them.

One thread does that work in order. It never takes the GIL, so whoever waits for it may keep that. Calls are numbered
from 1, and a buffer has the number of the latest one when it was made: its ticket.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_int64, c_void_p

from fusewright.backends.cpu import cpython as py
from fusewright.backends.cpu import libc
from fusewright.backends.llvm.builder import (
    Value,
    at,
    atomic_load,
    cast,
    function,
    leave,
    loop,
    ret,
    unless,
    variable,
    when,
)
from fusewright.jax.plugin.references import allocate, lasting

Callback = CFUNCTYPE(None, c_void_p, c_void_p)  # as PJRT has it: an error, which is null, and an argument


class Job(Structure):
    """A call, or a callback that follows the call with the same ticket."""

    _fields_ = (("next", c_void_p), ("ticket", c_int64), ("run", Callback), ("argument", c_void_p))


class Queue(Structure):
    _fields_ = (
        ("mutex", libc.Opaque),
        ("has_job", libc.Opaque),  # these two are conditions
        ("has_progressed", libc.Opaque),
        ("first", POINTER(Job)),
        ("issued", c_int64),
        ("done", c_int64),
    )


STATE = Queue()
QUEUE = lasting("queue", STATE)


@contextmanager
def locked() -> Iterator[Value]:
    with libc.holding(QUEUE().mutex):
        yield QUEUE()


def latest_ticket() -> Value:
    return atomic_load(at(QUEUE()).issued)


def is_done(ticket: Value) -> Value:
    return atomic_load(at(QUEUE()).done) >= ticket


@function(None, POINTER(Job))
def insert(job: Value) -> None:
    """With the lock held. The job is freed once it has run."""
    place = variable(POINTER(POINTER(Job)), at(QUEUE()).first)
    with loop():
        with unless(other := place.value[0]):
            leave()
        with when(other.ticket > job.ticket):
            leave()
        place.value = cast(at(other).next, POINTER(POINTER(Job)))
    job.next, place.value[0] = place.value[0], job
    libc.pthread_cond_signal(QUEUE().has_job)


@function(None, c_int64)
def wait_for(ticket: Value) -> None:
    with unless(is_done(ticket)), locked() as queue, loop():
        with when(is_done(ticket)):
            leave()
        libc.pthread_cond_wait(queue.has_progressed, queue.mutex)


@function(None, c_int64)
def wait_without_gil(ticket: Value) -> None:
    """For a thread that has it."""
    with unless(is_done(ticket)):
        thread_state = py.PyEval_SaveThread()
        wait_for(ticket)
        py.PyEval_RestoreThread(thread_state)


@function(None, c_int64, Callback, c_void_p)
def call_after(ticket: Value, callback: Value, argument: Value) -> None:
    is_queued = variable(c_bool, False)
    with unless(is_done(ticket)), locked(), unless(is_done(ticket)):
        job = allocate(Job)
        job.ticket, job.run, job.argument, is_queued.value = ticket, callback, argument, True
        insert(job)
    with when(is_queued.value):
        ret()
    callback(None, argument)
