"""Deals a kernel's tasks to the pool's threads.

Each thread starts on a stretch of its own, and then helps with the others'. So the same thread has the same part of the
arrays from one kernel to the next, in its own cache. Taking tasks from one list would move that data, and the list
itself, between cores, which takes several times as long when the system has put them far apart.
"""

from __future__ import annotations

from ctypes import POINTER, Structure, c_char, c_int64, c_void_p

from fusewright.backends.cpu import libc, pool
from fusewright.backends.cpu.layout import Task
from fusewright.backends.cpu.trials import Trials, begin_launch, end_launch
from fusewright.backends.llvm.builder import (
    Global,
    Value,
    at,
    atomic_add,
    atomic_store,
    atomic_swap,
    cast,
    each,
    function,
    leave,
    local,
    loop,
    minimum,
    ret,
    select,
    when,
)
from fusewright.ir.targets import CACHE_LINE

_MOST_STRETCHES = 64  # more threads than this share them


class _Stretch(Structure):
    _fields_ = (("next", c_int64), ("end", c_int64), ("gap", c_char * (CACHE_LINE - 16)))


class _Job(Structure):
    _fields_ = (
        ("stretches", _Stretch * _MOST_STRETCHES),
        ("count", c_int64),  # of the stretches
        ("task", Task),
        ("argument", c_void_p),
    )


_trials, _trials_are_busy = Global("trials", Trials), Global("trials.busy", c_int64)


@function(None, POINTER(_Job), c_int64)
def _take_tasks(job: Value, thread: Value) -> None:
    count, task, argument = job.count, job.task, job.argument
    with each(count) as turn:
        stretch = job.stretches[(thread + turn) % count]
        with loop():
            with when((number := atomic_add(at(stretch).next, 1, "monotonic")) >= stretch.end):
                leave()
            task(argument, thread, number)


@function(None, Task, c_void_p, c_int64, c_int64)
def _deal(task: Value, argument: Value, tasks: Value, threads: Value) -> None:
    with when(threads == 1):
        with each(tasks) as number:
            task(argument, 0, number)
        ret()
    job, count = local(_Job, 0, CACHE_LINE), minimum(pool.within_cores(threads), _MOST_STRETCHES)
    job.count, job.task, job.argument = count, task, argument
    with each(count) as n:
        job.stretches[n].next, job.stretches[n].end = tasks * n // count, tasks * (n + 1) // count
    pool.share(_take_tasks, job, threads)


@function(None, Task, c_void_p, c_int64, c_int64)
def run_tasks(task: Value, argument: Value, tasks: Value, threads: Value) -> None:
    with when(atomic_swap(_trials_are_busy(), 1, "acquire")):
        _deal(task, argument, tasks, threads)
        ret()
    is_alone = begin_launch(_trials(), cast(task, c_int64), pool.within_cores(threads), libc.nanoseconds())
    _deal(task, argument, tasks, select(is_alone, 1, threads))
    end_launch(_trials(), libc.nanoseconds())
    atomic_store(_trials_are_busy(), 0, "release")
