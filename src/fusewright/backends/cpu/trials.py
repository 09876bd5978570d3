"""Finds out, while programs run, whether short kernels are quicker shared or on the caller's thread alone.

No compiler can know. A cache line takes four times as long between some cores as between others, and the system moves
threads among them at will. So the way not in use is tried now and then. All short kernels change ways together, since
one that ran alone between shared ones would only move their data to and fro. Times are in nanoseconds.
"""

from __future__ import annotations

from ctypes import POINTER, Structure, c_bool, c_int64

from fusewright.backends.llvm.builder import Value, cast, function, minimum, otherwise, ret, unless, when

_SHORT = 200_000  # on all its threads together; a longer kernel is always shared
_SETTLING, _TRIAL = 12, 36  # launches; the first few after a change wake threads and move data, and do not count
_LEAST_PAUSE = 2_000_000
_PAUSE_PER_LOSS = 128  # so that failed trials take about a hundredth of the time
_KERNELS = 251  # two that meet in the table are only taken for long ones
_SHARED, _ALONE = 0, 1


class _Kernel(Structure):
    _fields_ = (("key", c_int64), ("took", c_int64 * 2))  # when last run in each way, or 0


class Trials(Structure):
    """All zeros at first."""

    _fields_ = (
        ("way", c_int64),
        ("launches", c_int64),  # of short kernels, since the way changed
        ("is_trying", c_bool),
        ("loss", c_int64),  # of the way on trial, beside the other
        ("next_trial", c_int64),
        ("last", POINTER(_Kernel)),  # the launch before, if it was short
        ("last_start", c_int64),
        ("last_end", c_int64),
        ("long", POINTER(_Kernel)),  # the launch under way, if it is not
        ("kernels", _Kernel * _KERNELS),
    )


def _change_way(trials: Value) -> None:
    trials.way, trials.launches = 1 - trials.way, 0


@function(None, POINTER(Trials), c_int64)
def _count_last_launch(trials: Value, now: Value) -> None:
    """What follows a kernel is charged to it, up to its own time again, for that fetches what other threads wrote."""
    took = minimum(now - trials.last_start, 2 * (trials.last_end - trials.last_start))
    trials.last.took[trials.way] = took
    trials.launches += 1
    with when(trials.launches <= _SETTLING):
        ret()
    with unless(trials.is_trying):
        with when(now >= trials.next_trial):
            trials.is_trying, trials.loss = True, 0
            _change_way(trials)
        ret()
    with when(other := trials.last.took[1 - trials.way]):
        trials.loss += minimum(took, _SHORT) - minimum(other, _SHORT)
    with when(trials.launches >= _TRIAL):
        trials.is_trying, trials.next_trial = False, now + _LEAST_PAUSE
        with when(trials.loss >= 0):
            trials.next_trial += trials.loss * _PAUSE_PER_LOSS
            _change_way(trials)


@function(c_bool, POINTER(Trials), c_int64, c_int64, c_int64)
def begin_launch(trials: Value, key: Value, threads: Value, now: Value) -> Value:
    """Should the kernel that has this key run alone, and not on so many threads?"""
    with when(trials.last):
        _count_last_launch(trials, now)
    kernel = trials.kernels[key % _KERNELS]
    with when(kernel.key != key):
        kernel.key, kernel.took[_SHARED] = key, 0
    shared, trials.last_start = kernel.took[_SHARED], now
    with when(cast(shared, c_bool) & (shared * threads < _SHORT) & (kernel.took[_ALONE] < _SHORT)):
        trials.last, trials.long = kernel, None
    with otherwise():
        trials.last, trials.long = None, kernel
        ret(False)
    return cast(trials.way == _ALONE, c_bool)


@function(None, POINTER(Trials), c_int64)
def end_launch(trials: Value, now: Value) -> None:
    trials.last_end = now
    with when(kernel := trials.long):
        kernel.took[_SHARED], kernel.took[_ALONE] = now - trials.last_start, 0
