"""Lets profilers see each step that programs run. While there is none, a step costs one untaken branch more."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True, eq=False)
class StepNames:
    """Of one compiled program's kernels, copies and calls, numbered as in its report."""

    program: str
    steps: tuple[str, ...]


class Spans(NamedTuple):
    """Steps that this thread has just run, in order. Times are in nanoseconds, on the clock of `time.monotonic_ns`."""

    names: StepNames
    numbers: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    ends_run: bool  # a long run comes in several parts

    def totals(self) -> np.ndarray:
        """A row for each of the program's steps: its seconds, and how often it ran."""
        count = len(self.names.steps)
        seconds = np.bincount(self.numbers, self.ends - self.starts, count) / 1e9
        return np.stack([seconds, np.bincount(self.numbers, minlength=count)], axis=1)


Observer = Callable[[Spans], None]

IS_OBSERVED = ctypes.c_int64()  # native code reads it as each run begins
ctypes.pythonapi.Py_IncRef(ctypes.py_object(IS_OBSERVED))  # which may be after this module has gone

_observers: tuple[Observer, ...] = ()
_changing = threading.Lock()


def add(observer: Observer) -> None:
    global _observers
    with _changing:
        _observers += (observer,)
        IS_OBSERVED.value = True


def remove(observer: Observer) -> None:
    global _observers
    with _changing:
        _observers = tuple(each for each in _observers if each != observer)
        IS_OBSERVED.value = bool(_observers)


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    add(observer)
    try:
        yield
    finally:
        remove(observer)


def publish(spans: Spans) -> None:
    for observer in _observers:
        observer(spans)
