"""Threads for the tasks that handlers schedule.

A task may wait for another, and outlive the handler's own function, so the pool that shares out kernels will not do.
"""

from __future__ import annotations

import ctypes
from ctypes import POINTER, Structure, c_int64, c_void_p

from fusewright.backends.cpu import libc
from fusewright.backends.cpu.ffi.abi import Task
from fusewright.backends.llvm.builder import (
    Global,
    Value,
    again,
    cast,
    fill_bytes,
    function,
    local,
    loop,
    otherwise,
    ret,
    unless,
    when,
)


class _Waiting(Structure):
    _fields_ = (("task", Task), ("data", c_void_p), ("next", c_void_p))


class _Queue(Structure):
    _fields_ = (
        ("mutex", libc.Opaque),
        ("condition", libc.Opaque),
        ("first", POINTER(_Waiting)),
        ("last", POINTER(_Waiting)),
        ("unfinished", c_int64),  # tasks that wait or run
        ("workers", c_int64),
    )


_queue = Global("ffi.queue", _Queue)


@function(None)
def reset_queue() -> None:
    """At first, and in the child of a fork, which has none of the workers."""
    fill_bytes(_queue(), 0, ctypes.sizeof(_Queue))
    libc.pthread_mutex_init(_queue().mutex, None)
    libc.pthread_cond_init(_queue().condition, None)


@function(c_void_p, c_void_p)
def _run_tasks(_: Value) -> None:
    queue = _queue()
    libc.pthread_mutex_lock(queue.mutex)
    with loop():
        waiting = queue.first
        with unless(waiting):
            libc.pthread_cond_wait(queue.condition, queue.mutex)
            again()
        queue.first = waiting.next
        libc.pthread_mutex_unlock(queue.mutex)
        waiting.task(waiting.data)
        libc.free(waiting)
        libc.pthread_mutex_lock(queue.mutex)
        queue.unfinished -= 1


@function(None, Task, c_void_p, c_int64)
def schedule(task: Value, data: Value, most_workers: Value) -> None:
    """With no memory or no thread for it, the task runs at once."""
    queue, waiting = _queue(), cast(libc.calloc(1, ctypes.sizeof(_Waiting)), POINTER(_Waiting))
    libc.pthread_mutex_lock(queue.mutex)
    wants_another = (queue.unfinished >= queue.workers) & (queue.workers < most_workers)
    with when(wants_another), unless(libc.pthread_create(local(c_void_p), None, _run_tasks, None)):
        queue.workers += 1
    with unless(cast(waiting, ctypes.c_bool) & (queue.workers > 0)):
        libc.pthread_mutex_unlock(queue.mutex)
        libc.free(waiting)
        task(data)
        ret()
    waiting.task, waiting.data = task, data
    with when(queue.first):
        queue.last.next = waiting
    with otherwise():
        queue.first = waiting
    queue.last = waiting
    queue.unfinished += 1
    libc.pthread_mutex_unlock(queue.mutex)
    libc.pthread_cond_signal(queue.condition)
