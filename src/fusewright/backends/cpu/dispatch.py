"""The built-in function through which Python calls every program.

It checks the arguments, makes the results, borrows the temporaries, and runs the entry without the GIL. It writes to
nothing that two calls share, so it needs no GIL for itself either.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_int, c_int64, c_ssize_t, c_void_p
from typing import Any

import numpy as np

from fusewright.backends.cpu import arenas, libc, marks, own_pool
from fusewright.backends.cpu import cpython as py
from fusewright.backends.cpu.entering import enter, no_mark
from fusewright.backends.cpu.extensions import Extension, started_once, symbols_in
from fusewright.backends.cpu.float_mode import set_mode_for
from fusewright.backends.cpu.layout import LENT, Entry, Table
from fusewright.backends.cpu.plans import (
    ARENA_ALIGNMENT,
    CONTIGUOUS_AND_ALIGNED,
    Arrays,
    LateEntry,
    Leaf,
    Method,
    Plan,
    all_fit,
    decline,
    entry_of,
    make_results,
)
from fusewright.backends.cpu.processors import find_processor
from fusewright.backends.llvm.builder import (
    Function,
    Value,
    aligned_up,
    at,
    atomic_load,
    atomic_swap,
    cast,
    each,
    function,
    local,
    otherwise,
    ret,
    select,
    unless,
    variable,
    when,
)
from fusewright.backends.llvm.compiler import COMPILING
from fusewright.options import Options
from fusewright.runtime.cache import Cache

ArrayType = tuple[np.dtype[Any], tuple[int, ...]]

_POLL_NANOSECONDS = 50_000_000


class _Caller(Structure):
    """Devices that run side by side call Python from any thread, so what it raises waits here for the caller's."""

    _fields_ = (
        ("callback", c_void_p),
        ("thread", c_void_p),
        ("last_poll", c_int64),
        ("has_raised", c_int64),
        ("exception", c_void_p * 3),
        ("log", POINTER(marks.Log)),
    )


_METHOD = Method()
_FOR_PYTHON: dict[Function, Callable[..., None]] = {}


def bind(
    entry: int | LateEntry,
    parameters: Sequence[ArrayType],
    results: Sequence[ArrayType],
    *,
    flush_bits: int,
    returns_tuple: bool,
    has_tasks: bool,
    reused: Mapping[int, int],
    arena_bytes: int,
    constants: np.ndarray[Any, Any],
    callback: Callable[[int, int], None],
    owner: object,
    cache: Cache | None,
) -> Callable[..., Any]:
    """A function that returns NotImplemented unless its arguments are exactly the parameters' arrays.

    It keeps `owner`, which holds the code, alive. `callback` gets the number of a host call, and the address of the
    pointers to its buffers; or in an observed run, one of the parts of `marks` and the address of its log.
    """
    with COMPILING:
        if not _METHOD.code:
            _load_runtime(cache)
    leaves = [*parameters, *results]
    records = [
        Leaf(id(dtype), len(dims), (c_int64 * len(dims))(*dims), reused.get(n - len(parameters), -1))
        for n, (dtype, dims) in enumerate(leaves)
    ]
    block_bytes = ctypes.sizeof(Table) + ctypes.sizeof(c_void_p) * len(leaves) + ARENA_ALIGNMENT + arena_bytes
    counts = len(parameters), len(results), returns_tuple, (Leaf * len(records))(*records)
    ways_in = (Entry(entry), LateEntry()) if isinstance(entry, int) else (Entry(), entry)
    plan = Plan(*ways_in, flush_bits, id(callback), constants.ctypes.data, block_bytes, *counts)
    if has_tasks:
        plan.share, plan.run_tasks = own_pool.ways_in(cache)
    holder = np.frombuffer(memoryview(plan), np.uint8)
    weakref.finalize(holder, _release, block_bytes, (leaves, constants, callback, owner)).atexit = False
    return _METHOD.of(holder)


def _release(block_bytes: int, kept_alive: object) -> None:
    """The large block may have been this program's alone."""
    if block_bytes > arenas.SMALL_BYTES:
        _FOR_PYTHON[arenas.free_large_block]()


@started_once
def prepare(cache: Cache | None) -> Extension:
    mode = set_mode_for(find_processor(Options()).isa)
    return Extension([dispatch, arenas.free_large_block], cache, [mode], symbols_in(py, marks, arenas))


def _load_runtime(cache: Cache | None) -> None:
    library = prepare(cache).load()
    _FOR_PYTHON[arenas.free_large_block] = CFUNCTYPE(None)(library.address(arenas.free_large_block.name))
    _METHOD.code = library.address(dispatch.name)
    _keep_freed_pages()


def _keep_freed_pages() -> None:
    """Or a loop's results would be given back to the system in each trip, and faulted in again in the next.

    glibc keeps twice the size of the largest block of under 32 MiB that it has seen freed, unless the user set a limit.
    """
    np.empty(31 << 20, np.uint8)


@function(c_void_p, POINTER(py.Array), Arrays, c_ssize_t)
def dispatch(holder: Value, args: Value, count: Value) -> Value:
    plan = cast(holder.data, POINTER(Plan))
    with unless(all_fit(plan, args, count, CONTIGUOUS_AND_ALIGNED)):
        decline()
    with unless(block := arenas.borrow(plan.block_bytes)):
        ret(py.PyErr_NoMemory())
    table = cast(block.memory, POINTER(Table))
    with unless(returned := make_results(plan, args, table.buffers)):
        arenas.give_back(block)
        ret(None)
    status = _run(plan, table)
    with when(status == LENT):
        py.Py_IncRef(holder)
        with each(count) as n:
            py.Py_IncRef(args[n])
        ret(None)
    arenas.give_back(block)
    with when(status):
        py.Py_DecRef(returned)
        ret(None)
    return returned


def _run(plan: Value, table: Value) -> Value:
    caller = local(_Caller)
    table.share, table.run_tasks, table.poll, table.call_host = plan.share, plan.run_tasks, _poll, _call_host
    table.arena = aligned_up(table.buffers + plan.parameters + plan.results, ARENA_ALIGNMENT)
    table.constants, table.caller = plan.constants, caller
    caller.callback, caller.thread, caller.last_poll, caller.has_raised = plan.callback, libc.pthread_self(), 0, 0
    thread_state = py.PyEval_SaveThread()
    entry = entry_of(plan)
    caller.log = log = marks.new_log()
    table.mark = select(log, _mark, no_mark)
    status = variable(c_int, enter(entry, table, plan.flush_bits))
    with when(log):
        with unless(status.value):
            _hand_over(table, marks.LAST_PART)
        libc.free(log)
    py.PyEval_RestoreThread(thread_state)
    with when(caller.has_raised):
        py.PyErr_Restore(*(caller.exception[n] for n in range(3)))
        status.value = -1
    return status.value


@function(None, POINTER(Table), c_int64)
def _mark(table: Value, number: Value) -> None:
    """If Python raises, the run stops at its next poll."""
    log = cast(table.caller, POINTER(_Caller)).log
    with when(marks.is_full(log)):
        _hand_over(table, marks.EARLIER_PART)
    marks.note(log, number)


def _hand_over(table: Value, part: int) -> None:
    log = cast(table.caller, POINTER(_Caller)).log
    marks.note(log, 0)
    _call_host(table, part, log)
    log.count = 0


@function(c_int, POINTER(Table), c_int64, c_void_p)
def _call_host(table: Value, number: Value, pointers: Value) -> Value:
    """Returns -1 if Python raised.

    A ctypes callback would not do: it swallows what is raised as its function begins, which is where a Ctrl-C that
    came during native code is raised.
    """
    caller, state = cast(table.caller, POINTER(_Caller)), py.PyGILState_Ensure()
    returned = py.PyObject_CallFunction(caller.callback, b"LK", number, pointers)
    py.Py_DecRef(returned)
    return _leave_python(caller, state, returned)


@function(c_int, POINTER(Table))
def _poll(table: Value) -> Value:
    """Lets Python handle its signals, and returns -1 once it has raised. Taking the GIL can be slow, so it is rare."""
    caller = cast(table.caller, POINTER(_Caller))
    with when(atomic_load(at(caller).has_raised, "monotonic")):
        ret(-1)
    with when(libc.pthread_self() != caller.thread):
        ret(0)
    with when((now := libc.nanoseconds()) - (last := caller.last_poll) <= _POLL_NANOSECONDS):
        ret(0)
    caller.last_poll = now
    with unless(last):
        ret(0)
    state = py.PyGILState_Ensure()
    return _leave_python(caller, state, py.PyErr_CheckSignals() == 0)


@function(c_int, POINTER(_Caller), c_int, c_bool)
def _leave_python(caller: Value, state: Value, has_succeeded: Value) -> Value:
    """Only the first exception is kept."""
    with unless(has_succeeded):
        with when(atomic_swap(at(caller).has_raised, 1)):
            py.PyErr_Clear()
        with otherwise():
            py.PyErr_Fetch(*(caller.exception + n for n in range(3)))
    py.PyGILState_Release(state)
    return select(has_succeeded, 0, -1)
