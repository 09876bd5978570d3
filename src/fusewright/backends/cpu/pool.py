"""The thread pool, for this process and for exported programs.

One caller at a time has it; another that finds it busy does all of its own work. A job is for the threads up to some
number, the caller being number 0, and the others neither wake for it nor stay awake. It has a seat for each. A worker
takes one by counting them down, and only then reads the job. When the caller has run out of work it closes the seats
left, and waits for those taken.
"""

from __future__ import annotations

import ctypes
from ctypes import POINTER, Structure, c_char, c_int, c_int64, c_void_p

from fusewright.backends.cpu import libc
from fusewright.backends.cpu.layout import Work
from fusewright.backends.llvm.builder import (
    External,
    Function,
    Global,
    Value,
    again,
    at,
    atomic_add,
    atomic_load,
    atomic_store,
    atomic_swap,
    cast,
    compare_and_swap,
    each,
    fill_bytes,
    function,
    leave,
    loop,
    minimum,
    otherwise,
    ret,
    unless,
    variable,
    when,
)
from fusewright.options import MAX_THREADS

# A job's word holds its number of threads above its open seats, so that a worker reads both at once.
_SEAT_BITS = 32
_STOP = -1
# How often an idle worker looks for a job before it sleeps. Each looks for about as long as waking it would take,
# and the first few, which the most jobs want, for longer. So the spinning of all stays small on any number of cores.
_LOOKS_OF_EACH, _LOOKS_OF_THE_FIRST = 1 << 11, 1 << 14
_LOOKS_PER_YIELD = 256


class _Worker(Structure):
    _fields_ = (
        ("mutex", libc.Opaque),
        ("condition", libc.Opaque),
        ("is_asleep", c_int64),
        ("number", c_int64),
        ("thread", c_void_p),
    )


class _Pool(Structure):
    """What different threads write is in different cache lines."""

    _fields_ = (
        ("job", c_int64),
        ("work", Work),
        ("argument", c_void_p),
        ("gap", c_char * 40),
        ("finished", c_int64),
        ("second_gap", c_char * 56),
        ("is_busy", c_int64),
        ("wanted", c_int64),  # the most workers that a job has asked for
        ("started", c_int64),
        ("third_gap", c_char * 40),
        ("workers", POINTER(_Worker) * MAX_THREADS),  # by number
    )


_pool, _cores = Global("pool", _Pool), Global("pool.cores", c_int64)
_pause = External("pause.briefly", None)


def pause_for(isa: str) -> Function:
    """The one part that depends on the processor, which a module with the pool must be given."""
    if isa == "x86_64":
        return Function(_pause.name, lambda: External("llvm.x86.sse2.pause", None)(), None)
    return Function(_pause.name, lambda: External("llvm.aarch64.hint", None, c_int)(1), None)


@function(None, c_int64)
def allow_cores(count: Value) -> None:
    """More threads than cores would only take turns, so no more than this are ever woken for one job."""
    with when(count > atomic_load(_cores())):
        atomic_store(_cores(), count)


def within_cores(threads: Value) -> Value:
    return minimum(threads, atomic_load(_cores(), "monotonic"))


@function(None)
def reset_pool() -> None:
    """For the child of a fork, which has none of the workers."""
    fill_bytes(_pool(), 0, ctypes.sizeof(_Pool))


@function(None, c_int64)
def _spin(count: Value) -> None:
    """Now and then a spinning thread gives way, in case the thread that it waits for needs its core."""
    with when(count % _LOOKS_PER_YIELD == _LOOKS_PER_YIELD - 1):
        libc.sched_yield()
    with otherwise():
        _pause()


@function(None, POINTER(_Worker))
def _wake(worker: Value) -> None:
    with when(atomic_load(at(worker).is_asleep)):
        libc.pthread_mutex_lock(worker.mutex)
        libc.pthread_mutex_unlock(worker.mutex)
        libc.pthread_cond_signal(worker.condition)


@function(None, c_int64, c_int64)
def _wake_two_more(number: Value, threads: Value) -> None:
    """Threads wake each other along a tree, which stops growing once the job is over."""
    with each(minimum(2 * number + 3, threads), start=2 * number + 1) as other:
        _wake(_pool().workers[other])


def _has_seat(job: Value, number: Value) -> Value:
    return (job >> _SEAT_BITS > number) & cast(job & ((1 << _SEAT_BITS) - 1), ctypes.c_bool)


@function(c_void_p, POINTER(_Worker))
def _serve(worker: Value) -> None:
    pool, number, looks = _pool(), worker.number, variable(c_int64, 0)
    patience = _LOOKS_OF_EACH + _LOOKS_OF_THE_FIRST // number
    with when(number >= atomic_load(_cores(), "monotonic")):
        looks.value = patience
    with loop():
        job = atomic_load(at(pool).job, "monotonic")
        with when(job == _STOP):
            ret()
        with when(_has_seat(job, number)):
            with when(compare_and_swap(at(pool).job, job, job - 1)):
                _wake_two_more(number, job >> _SEAT_BITS)
                pool.work(pool.argument, number)
                atomic_add(at(pool).finished, 1, "release")
            looks.value = 0
            again()
        with when(looks.value < patience):
            _spin(looks.value)
            looks.value += 1
            again()
        libc.pthread_mutex_lock(worker.mutex)
        atomic_store(at(worker).is_asleep, 1)
        job = atomic_load(at(pool).job)
        with when((job != _STOP) & ~_has_seat(job, number)):
            libc.pthread_cond_wait(worker.condition, worker.mutex)
        atomic_store(at(worker).is_asleep, 0)
        libc.pthread_mutex_unlock(worker.mutex)
        looks.value = 0


@function(None, c_int64)
def _start_workers(count: Value) -> None:
    """If one cannot be started, jobs make do with those before it."""
    pool = _pool()
    pool.wanted = count
    with each(count + 1, start=pool.started + 1) as number:
        worker = cast(libc.calloc(1, ctypes.sizeof(_Worker)), POINTER(_Worker))
        with unless(worker):
            leave()
        worker.number = number
        libc.pthread_mutex_init(worker.mutex, None)
        libc.pthread_cond_init(worker.condition, None)
        with when(libc.pthread_create(at(worker).thread, None, _serve, worker)):
            libc.free(worker)
            leave()
        pool.workers[number], pool.started = worker, number


@function(None, Work, c_void_p, c_int64)
def share(work: Value, argument: Value, most_threads: Value) -> None:
    pool = _pool()
    with when(atomic_swap(at(pool).is_busy, 1, "acquire")):
        work(argument, 0)
        ret()
    with when(most_threads - 1 > pool.wanted):
        _start_workers(most_threads - 1)
    threads = within_cores(minimum(most_threads, pool.started + 1))
    pool.work, pool.argument = work, argument
    atomic_store(at(pool).finished, 0, "monotonic")
    atomic_store(at(pool).job, posted := threads << _SEAT_BITS | threads - 1)
    _wake_two_more(0, threads)
    work(argument, 0)
    taken = posted - atomic_swap(at(pool).job, 0, "acq_rel")
    looks = variable(c_int64, 0)
    with loop():
        with when(atomic_load(at(pool).finished, "acquire") == taken):
            leave()
        _spin(looks.value)
        looks.value += 1
    atomic_store(at(pool).is_busy, 0, "release")


@function(None)
def stop_pool() -> None:
    """For before this code is unloaded. It keeps the pool, so that any later caller works alone.

    If the pool is in use, the process is exiting in the middle of a call, and that need not be waited for.
    """
    pool = _pool()
    with when(atomic_swap(at(pool).is_busy, 1, "acquire")):
        ret()
    atomic_store(at(pool).job, _STOP)
    with each(pool.started + 1, start=1) as number:
        worker = pool.workers[number]
        _wake(worker)
        libc.pthread_join(worker.thread, None)
        libc.free(worker)
