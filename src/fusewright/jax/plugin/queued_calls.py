"""Puts calls in the queue, and is the thread that runs them. None of this is loaded until a call may be queued.

A call gets all its memory before it returns, and only a predictable program is queued. So nothing can fail later, or
run for so long that it needs Ctrl-C. Not even LAPACK is called, whose count of threads the script may be changing.
"""

from __future__ import annotations

import atexit
import ctypes
import os
from collections.abc import Callable
from ctypes import POINTER, PYFUNCTYPE, Structure, c_bool, c_int, c_int64, c_ssize_t, c_void_p
from typing import Any

import numpy as np

from fusewright.api.executable import Native
from fusewright.backends.cpu import arenas, libc
from fusewright.backends.cpu import cpython as py
from fusewright.backends.cpu.entering import enter, no_mark
from fusewright.backends.cpu.extensions import Extension, started_once, symbols_in
from fusewright.backends.cpu.float_mode import set_mode_for
from fusewright.backends.cpu.layout import Table
from fusewright.backends.cpu.plans import (
    ARENA_ALIGNMENT,
    CONTIGUOUS_AND_ALIGNED,
    WRITABLE,
    Arrays,
    Method,
    Plan,
    all_fit,
    decline,
    entry_of,
    make_results,
    plan_of,
)
from fusewright.backends.cpu.processors import find_processor
from fusewright.backends.llvm.builder import (
    Function,
    Global,
    Value,
    aligned_up,
    at,
    atomic_store,
    cast,
    each,
    fill_bytes,
    function,
    leave,
    local,
    loop,
    ret,
    unless,
    when,
)
from fusewright.backends.llvm.compiler import COMPILING
from fusewright.jax.plugin import pacing, references
from fusewright.jax.plugin.queue import QUEUE, Job, insert, latest_ticket, locked
from fusewright.jax.plugin.records import Pace
from fusewright.jax.plugin.references import LASTING, allocate, drop
from fusewright.options import Options
from fusewright.runtime import observers
from fusewright.runtime.cache import Cache


class _Program(Structure):
    _fields_ = (("plan", POINTER(Plan)), ("pace", POINTER(Pace)))


class _Call(Structure):
    _fields_ = (
        ("job", Job),
        ("program", POINTER(_Program)),
        ("kept", c_void_p),  # a tuple of all that it uses
        ("block", POINTER(arenas.Block)),
        ("is_last_in_block", c_bool),
        ("table", Table),
    )


class _Runner(Structure):
    _fields_ = (
        ("is_started", c_bool),
        ("closings", c_int64),  # while there are any, calls are declined
        ("latest", POINTER(_Call)),  # unless it is done
    )


_runner = Global("runner", _Runner)
_never_stop = Function("never_stop", lambda table: 0, c_int, POINTER(Table))
_METHOD = Method()


@started_once
def prepare(cache: Cache | None) -> Extension:
    mode, imports = set_mode_for(find_processor(Options()).isa), [*LASTING, *symbols_in(py, references, arenas)]
    return Extension([_submit, _reset, _close, _reopen], cache, [mode], imports, is_quick=True)


def submitter(executable: Native, pace: Pace) -> Callable[..., Any]:
    """Like the executable, but it queues the work, or else gives NotImplemented. It never reads an array."""
    with COMPILING:
        if not _METHOD.code:
            _load()
    program = _Program(ctypes.pointer(plan_of(executable._call)), ctypes.pointer(pace))
    submit, donation = _METHOD.of(np.frombuffer(memoryview(program), np.uint8)), executable._donation

    def call(*arrays: Any) -> Any:
        if observers.IS_OBSERVED:
            return NotImplemented
        if donation and (set(map(type, arrays)) != {np.ndarray} or donation.unsafe(arrays)):  # a shard is no array
            return NotImplemented
        returned = submit(*arrays)
        return donation.recast(returned) if donation and returned is not NotImplemented else returned

    return call


def _load() -> None:
    library = prepare(Cache()).load()
    reset, close, reopen = (PYFUNCTYPE(None)(library.address(each.name)) for each in (_reset, _close, _reopen))
    reset()
    os.register_at_fork(before=close, after_in_parent=reopen, after_in_child=reset)
    atexit.register(close)
    _METHOD.code = library.address(_submit.name)


@function(None)
def _reset() -> None:
    """The child of a fork has no runner."""
    queue = QUEUE()
    libc.pthread_mutex_init(queue.mutex, None)
    libc.pthread_cond_init(queue.has_job, None)
    libc.pthread_cond_init(queue.has_progressed, None)
    fill_bytes(_runner(), 0, ctypes.sizeof(_Runner))


@function(None)
def _close() -> None:
    """Returns when nothing is left to run, not even a callback."""
    with locked() as queue:
        _runner().closings += 1
        with loop():
            with unless(queue.first):
                leave()
            libc.pthread_cond_wait(queue.has_progressed, queue.mutex)


@function(None)
def _reopen() -> None:
    with locked():
        _runner().closings -= 1


@function(c_void_p, POINTER(py.Array), Arrays, c_ssize_t)
def _submit(holder: Value, args: Value, count: Value) -> Value:
    """An array that is not writable is another library's, whose owner may change it as soon as this returns."""
    program = cast(holder.data, POINTER(_Program))
    plan = program.plan
    with unless(all_fit(plan, args, count, CONTIGUOUS_AND_ALIGNED | WRITABLE)):
        decline()
    with unless(kept := py.PyTuple_New(count + 2)):
        ret(None)
    call = allocate(_Call, (count + plan.results) * ctypes.sizeof(c_void_p))
    call.program, call.kept = program, kept
    with when(returned := make_results(plan, args, call.table.buffers)):
        with each(count) as n:
            _keep(kept, n, args[n])
        _keep(kept, count, returned)
        _keep(kept, count + 1, holder)
        with locked():
            is_queued = _enqueue(call)
        with when(is_queued):
            ret(returned)
    py.Py_DecRef(kept)
    libc.free(call)
    with when(returned):
        py.Py_DecRef(returned)
        decline()
    return returned


def _keep(kept: Value, place: Value, value: Value) -> None:
    py.Py_IncRef(value)
    py.PyTuple_SetItem(kept, place, value)


@function(c_bool, POINTER(_Call))
def _enqueue(call: Value) -> bool:
    """Calls run in turn, so each takes over the temporaries of the one before, if those are large enough."""
    runner, size = _runner(), call.program.plan.block_bytes
    with unless(runner.is_started):
        runner.is_started = libc.pthread_create(local(c_void_p), None, _serve, None) == 0
    with when(~runner.is_started | (runner.closings != 0)):
        ret(False)
    call.block = None
    with when(before := runner.latest), when(before.block.size >= size):
        call.block, before.is_last_in_block = before.block, False
    with unless(call.block):
        call.block = arenas.borrow(size)
    with unless(call.block):
        ret(False)
    call.is_last_in_block, runner.latest = True, call
    call.job.run, call.job.argument, call.job.ticket = _run, call, latest_ticket() + 1
    atomic_store(at(QUEUE()).issued, call.job.ticket)
    insert(call.job)
    return True


@function(None, c_void_p, POINTER(_Call))
def _run(no_error: Value, call: Value) -> None:
    plan, table = call.program.plan, call.table
    entry, start = entry_of(plan), libc.nanoseconds()
    table.share, table.run_tasks, table.poll, table.mark = plan.share, plan.run_tasks, _never_stop, no_mark
    table.arena, table.constants = aligned_up(call.block.memory, ARENA_ALIGNMENT), plan.constants
    enter(entry, table, plan.flush_bits)
    pacing.note_run(call.program.pace, libc.nanoseconds() - start)
    with locked():
        with when(call.is_last_in_block):
            arenas.give_back(call.block)
        with when(_runner().latest == call):
            _runner().latest = None
    drop(call.kept, True)


@function(c_void_p, c_void_p)
def _serve(unused: Value) -> None:
    """A job stays first while it runs, since no ticket that is still wanted is lower."""
    with loop():
        with locked() as queue, loop():
            with when(job := queue.first):
                leave()
            libc.pthread_cond_wait(queue.has_job, queue.mutex)
        job.run(None, job.argument)
        with locked() as queue:
            queue.first = job.next
            atomic_store(at(queue).done, job.ticket)
        libc.pthread_cond_broadcast(queue.has_progressed)
        libc.free(job)
