"""Gives jobs to LLVM's threads. There may be one for each core but Python's own, and Python helps while it waits."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
from collections import deque
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_bool, c_int64, c_void_p
from typing import Any

import llvmlite.binding as llvm

from fusewright.backends.cpu.extensions import Extension, started_once, symbols_in
from fusewright.backends.cpu.generating import jobs
from fusewright.backends.cpu.machine_code import Library
from fusewright.backends.llvm.builder import Function
from fusewright.backends.llvm.compiler import COMPILING, Machine, ObjectFile
from fusewright.runtime.cache import Cache
from fusewright.runtime.cores import usable_cores

_Submit, _Help = PYFUNCTYPE(c_bool, c_void_p, c_int64), CFUNCTYPE(None, c_void_p)
_UNDER_WAY: deque[Submitted] = deque()  # which are kept alive, though their compilation may have been interrupted


@started_once
def prepare(cache: Cache | None) -> Extension:
    exports = [jobs.reset, jobs.submit, jobs.help_with, jobs.generate, jobs.link, jobs.await_entry, jobs.unload]
    return Extension(exports, cache, imports=symbols_in(jobs), is_quick=True)


@functools.cache
def _library() -> Library:
    library = prepare(None).load()
    (reset := PYFUNCTYPE(None)(library.address(jobs.reset.name)))()
    os.register_at_fork(after_in_child=reset)
    os.register_at_fork(before=_pause, after_in_parent=COMPILING.release, after_in_child=COMPILING.release)
    atexit.register(finish_all)
    return library


@functools.cache
def native(function: Function, prototype: Any) -> Any:
    with COMPILING:
        return prototype(_library().address(function.name))


def _pause() -> None:
    """The child of a fork could not finish a job that had begun."""
    COMPILING.acquire()
    finish_all()


def finish_all() -> None:
    for job in _UNDER_WAY.copy():
        job.wait()


def address_of(llvmlite_object: Any) -> int:
    return ctypes.addressof(llvmlite_object._ptr.contents)


class Submitted:
    def __init__(self, record: jobs.Generation | jobs.Linking, run: Function) -> None:
        self.record, record.job.run = record, native(run, jobs.Run)
        submit = native(jobs.submit, _Submit)
        with COMPILING:
            while _UNDER_WAY and _UNDER_WAY[0].is_done():
                _UNDER_WAY.popleft()
            _UNDER_WAY.append(self)
            self.has_thread: bool = submit(ctypes.addressof(record), _seats())

    def is_done(self) -> bool:
        return not self.record.job.is_pending

    def wait(self) -> None:
        while not self.is_done():
            native(jobs.help_with, _Help)(ctypes.addressof(self.record))


class Generation(Submitted):
    record: jobs.Generation

    def __init__(self, file: ObjectFile, cache: Cache | None) -> None:
        prepare(cache)
        self._file, machines = file, _machines(file.machine)
        super().__init__(jobs.Generation(machines=machines, module=address_of(file.module)), jobs.generate)

    def take(self) -> bytes:
        self.wait()
        self._file.buffer = ctypes.cast(self.record.buffer, llvm.ffi.LLVMMemoryBufferRef)
        return self._file.take()


@functools.cache
def _seats() -> int:
    return min(usable_cores(), jobs.MOST_SEATS)


@functools.cache
def _machines(machine: Machine) -> Any:
    """One of LLVM's for each seat, for ever."""
    made = [machine.borrow() for _ in range(_seats())]
    addresses = (c_void_p * len(made))(*map(address_of, made))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((made, addresses)))
    return addresses
