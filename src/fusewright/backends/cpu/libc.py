"""What native support code uses of the C library."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, Structure, c_char_p, c_int, c_int64, c_size_t, c_void_p

from fusewright.backends.llvm.builder import External, Value, local

# Room for a mutex or a condition variable on any system.
Opaque = c_int64 * 8


class Time(Structure):
    _fields_ = (("seconds", c_int64), ("nanoseconds", c_int64))


malloc = External("malloc", c_void_p, c_size_t)
calloc = External("calloc", c_void_p, c_size_t, c_size_t)
free = External("free", None, c_void_p)
abort = External("abort", None)
dprintf = External("dprintf", c_int, c_int, c_char_p, ...)
clock_gettime = External("clock_gettime", c_int, c_int, POINTER(Time))
getentropy = External("getentropy", c_int, c_void_p, c_size_t)
usleep = External("usleep", c_int, c_int)
pthread_self = External("pthread_self", c_void_p)
sched_yield = External("sched_yield", c_int)
pthread_create = External("pthread_create", c_int, POINTER(c_void_p), c_void_p, c_void_p, c_void_p)
pthread_detach = External("pthread_detach", c_int, c_void_p)
pthread_join = External("pthread_join", c_int, c_void_p, c_void_p)
pthread_mutex_init = External("pthread_mutex_init", c_int, c_void_p, c_void_p)
pthread_mutex_lock = External("pthread_mutex_lock", c_int, c_void_p)
pthread_mutex_trylock = External("pthread_mutex_trylock", c_int, c_void_p)
pthread_mutex_unlock = External("pthread_mutex_unlock", c_int, c_void_p)
pthread_cond_init = External("pthread_cond_init", c_int, c_void_p, c_void_p)
pthread_cond_wait = External("pthread_cond_wait", c_int, c_void_p, c_void_p)
pthread_cond_timedwait = External("pthread_cond_timedwait", c_int, c_void_p, c_void_p, POINTER(Time))
pthread_cond_broadcast = External("pthread_cond_broadcast", c_int, c_void_p)
pthread_cond_signal = External("pthread_cond_signal", c_int, c_void_p)


@contextmanager
def holding(mutex: Value) -> Iterator[None]:
    pthread_mutex_lock(mutex)
    yield
    pthread_mutex_unlock(mutex)


def deadline(nanoseconds_ahead: Value) -> Value:
    """For `pthread_cond_timedwait`."""
    then = local(Time)
    clock_gettime(time.CLOCK_REALTIME, then)
    total = then.nanoseconds + nanoseconds_ahead
    then.seconds, then.nanoseconds = then.seconds + total // 1_000_000_000, total % 1_000_000_000
    return then


def nanoseconds() -> Value:
    """On the clock of `time.monotonic_ns`."""
    now = local(Time)
    clock_gettime(time.CLOCK_MONOTONIC, now)
    return now.seconds * 1_000_000_000 + now.nanoseconds
