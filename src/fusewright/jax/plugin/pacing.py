"""Decides whether a call does its work at once, or leaves that to the queue and lets the script go on.

Handing work over takes tens of microseconds, and gains only the time that the script would spend elsewhere, such as in
loading its next batch. So that time is measured, from a long call until the script waits for a result or calls the same
program again. Threads may race for these figures, since none decides a result. Times are in nanoseconds.
"""

from __future__ import annotations

from ctypes import POINTER, Structure, c_bool, c_int64

from fusewright.backends.cpu import libc
from fusewright.backends.llvm.builder import Value, function, ret, select, when
from fusewright.jax.plugin import queue
from fusewright.jax.plugin.records import Buffer, Pace
from fusewright.jax.plugin.references import lasting

_LONG = 60_000
_LEAST_GAIN = 200_000
_TOO_LONG = 1_000_000_000  # for Ctrl-C to wait
_MOST_QUEUED = 64
_BRIEF, _PROMISED = 1, -1  # stand for the time of a program that has not run


class _Script(Structure):
    _fields_ = (
        ("elsewhere", c_int64),  # in all, outside long calls, and not counting what follows a wait
        ("elsewhere_at_wait", c_int64),  # the same, at the latest
        ("waits", c_int64),
        ("left_at", c_int64),  # when the latest long call returned, or 0 once the script is back
        ("long_calls", c_int64),
        ("long_tickets", c_int64 * 2),  # of the two latest long calls in the queue
    )


_SCRIPT = lasting("script", _Script())


def _note_return() -> None:
    script = _SCRIPT()
    with when(left_at := script.left_at):
        script.elsewhere, script.left_at = script.elsewhere + (libc.nanoseconds() - left_at), 0


@function(None, POINTER(Buffer))
def note_wanted(buffer: Value) -> None:
    """One that is older than the latest long call would not have to wait for it."""
    script = _SCRIPT()
    with when((script.left_at != 0) & (buffer.long_calls == script.long_calls)):
        _note_return()
        script.waits, script.elsewhere_at_wait = script.waits + 1, script.elsewhere


def first_pace(is_brief: bool, is_promised: bool) -> Pace:
    return Pace(took=_PROMISED if is_promised else _BRIEF if is_brief else 0)


def note_run(pace: Value, took: Value) -> None:
    pace.took_before, pace.took = pace.took, took


@function(c_bool, POINTER(Pace))
def begin_call(pace: Value) -> Value:
    """Should it be queued? A short one is if it would wait, for others or for its code. A cold run proves nothing."""
    with when(pace.took < _LONG):
        ret((pace.took == _PROMISED) | ((pace.took != 0) & ~queue.is_done(queue.latest_ticket())))
    _note_return()
    script = _SCRIPT()
    waits = script.waits - pace.waits
    gain = select(waits == 0, script.elsewhere, select(waits == 1, script.elsewhere_at_wait, 0)) - pace.elsewhere
    pace.waits, pace.elsewhere = script.waits, script.elsewhere
    return (pace.took < _TOO_LONG) & (pace.took_before >= _LONG) & (gain >= _LEAST_GAIN)


def make_room(pace: Value) -> None:
    """Each call in the queue holds its results, so one long call runs and one more waits."""
    last_but_one, long_ago = _SCRIPT().long_tickets[0], queue.latest_ticket() - _MOST_QUEUED
    queue.wait_without_gil(select(pace.took >= _LONG, last_but_one, long_ago))


def end_call(pace: Value) -> Value:
    """Returns how many long ones there have been."""
    script = _SCRIPT()
    with when(pace.took >= _LONG):
        script.long_tickets[0], script.long_tickets[1] = script.long_tickets[1], queue.latest_ticket()
        script.long_calls, script.left_at = script.long_calls + 1, libc.nanoseconds()
    return script.long_calls
