"""Lets one device's callback wait for another's, as the semaphores of Pallas's interpreter do.

A thread that calls Python while some devices have not begun starts a successor, which takes those if a call is slow to
return. So quick callbacks keep their order, and take no more memory. If the devices take turns with the whole pool, a
thread gives up its turn for as long as it is in Python.
"""

from __future__ import annotations

from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_int, c_int64, c_void_p, sizeof

from fusewright.backends.cpu import libc
from fusewright.backends.cpu.layout import Table
from fusewright.backends.cpu.long_tasks import Job, wait_for_tasks, wait_until
from fusewright.backends.llvm.builder import (
    Value,
    aligned_up,
    at,
    atomic_add,
    atomic_load,
    cast,
    function,
    leave,
    loop,
    otherwise,
    unless,
    when,
)
from fusewright.passes.memory.arena import ALIGNMENT, aligned

# In nanoseconds. Once one callback has waited, those of the other devices are likely to.
FIRST_PATIENCE, _LATER_PATIENCE = 50_000_000, 5_000_000


class Seat(Structure):
    """A thread's scratch starts with this. The table of its devices comes `SEAT_BYTES` later."""

    _fields_ = (
        ("job", POINTER(Job)),
        ("serve", CFUNCTYPE(None, c_void_p)),  # given a seat, runs devices until none is left
        ("devices", c_int64),
        ("scratch_bytes", c_int64),
        ("turn", c_void_p),  # a mutex, or null if the devices run side by side
        ("is_caller", c_bool),
        ("patience", c_int64),
        ("crossings", c_int64),  # into Python and back
        ("has_successor", c_bool),
        ("successor", c_void_p),
        ("has_ended", c_bool),
        ("mutex", libc.Opaque),  # for that, and the condition that it has changed
        ("condition", libc.Opaque),
    )


SEAT_BYTES = aligned(sizeof(Seat))


def begin(seat: Value, table: Value) -> None:
    seat.crossings, seat.has_successor, seat.has_ended, table.call_host = 0, False, False, _call_host
    libc.pthread_mutex_init(seat.mutex, None)
    libc.pthread_cond_init(seat.condition, None)
    _await_turn(seat)


def end(seat: Value) -> None:
    """Only once no device is left to take."""
    _give_up_turn(seat)
    wait_for_tasks(seat.job, seat.is_caller, seat.devices)
    with when(seat.has_successor):
        with libc.holding(seat.mutex):
            seat.has_ended = True
            libc.pthread_cond_signal(seat.condition)
        libc.pthread_join(seat.successor, None)


@function(None, POINTER(Seat))
def _await_turn(seat: Value) -> None:
    with when(seat.turn):
        with when(seat.is_caller):
            wait_until(seat.job, lambda: libc.pthread_mutex_trylock(seat.turn) == 0)
        with otherwise():
            libc.pthread_mutex_lock(seat.turn)


def _give_up_turn(seat: Value) -> None:
    with when(seat.turn):
        libc.pthread_mutex_unlock(seat.turn)


@function(c_int, POINTER(Table), c_int64, c_void_p)
def _call_host(table: Value, number: Value, buffers: Value) -> Value:
    seat = cast(cast(table, c_void_p) + -SEAT_BYTES, POINTER(Seat))
    with unless(seat.has_successor), when(atomic_load(at(seat.job).taken, "monotonic") < seat.devices):
        seat.has_successor = libc.pthread_create(at(seat).successor, None, _succeed, seat) == 0
    _give_up_turn(seat)
    atomic_add(at(seat).crossings, 1, "monotonic")
    status = seat.job.table.call_host(table, number, buffers)
    atomic_add(at(seat).crossings, 1, "monotonic")
    _await_turn(seat)
    return status


def _is_held_up(seat: Value) -> Value:
    """Waits until it has ended, or has been in one call for all of its patience."""
    with libc.holding(seat.mutex), loop():
        with when(seat.has_ended):
            leave()
        before = atomic_load(at(seat).crossings, "monotonic")
        has_timed_out = libc.pthread_cond_timedwait(seat.condition, seat.mutex, libc.deadline(seat.patience)) != 0
        with when(has_timed_out & (before % 2 == 1) & (before == atomic_load(at(seat).crossings, "monotonic"))):
            leave()
    return atomic_load(at(seat.job).taken, "monotonic") < seat.devices


@function(c_void_p, POINTER(Seat))
def _succeed(earlier: Value) -> None:
    with when(_is_held_up(earlier)), when(memory := libc.malloc(earlier.scratch_bytes + ALIGNMENT)):
        seat = cast(aligned_up(memory, ALIGNMENT), POINTER(Seat))
        seat[0] = earlier
        seat.is_caller, seat.patience = False, _LATER_PATIENCE
        seat.serve(seat)
        libc.free(memory)
