"""What a program's native entry is given. Code holds no address of its own."""

from __future__ import annotations

from ctypes import CFUNCTYPE, POINTER, Structure, c_int, c_int64, c_void_p
from typing import Any, ClassVar

# A symbol that the loader supplies: for each host call its native function, or null if Python is to be called.
# For an exchange it is an `ExchangeHeader`, and for a typed handler a `HandlerHeader`.
NATIVE_FUNCTIONS = "fusewright_native_functions"
# The status of a run that stopped while MPI had its buffers, which may therefore never be freed or used again.
LENT = -2

# Each of these returns a status, which is nonzero if the run is to stop. The first parameter is the table.
Entry = CFUNCTYPE(c_int, c_void_p)
Poll = CFUNCTYPE(c_int, c_void_p)
CallHost = CFUNCTYPE(c_int, c_void_p, c_int64, c_void_p)  # the call's number, and the pointers to its buffers
Mark = CFUNCTYPE(None, c_void_p, c_int64)  # the step of this number begins

Work = CFUNCTYPE(None, c_void_p, c_int64)  # an argument, and the thread's number
Share = CFUNCTYPE(None, Work, c_void_p, c_int64)  # does the work on up to so many threads, and always on number 0
Task = CFUNCTYPE(None, c_void_p, c_int64, c_int64)  # an argument, the thread's number, and the task's
RunTasks = CFUNCTYPE(None, Task, c_void_p, c_int64, c_int64)  # so many tasks, on up to so many threads


class Table(Structure):
    _fields_ = (
        ("share", Share),
        ("run_tasks", RunTasks),
        ("poll", Poll),
        ("call_host", CallHost),
        ("mark", Mark),  # does nothing unless the run is observed
        ("arena", c_void_p),
        ("constants", c_void_p),
        ("caller_mode", c_int64),  # the caller's flush bits, which `enter` notes here
        ("run_id", c_int64),  # `enter` clears it, and the run's first typed handler draws one
        ("caller", c_void_p),  # whatever `poll` and `call_host` need
        ("buffers", c_void_p * 0),  # the parameters, and then the results
    )


class SharedArguments(Structure):
    """What the threads that share a kernel are given."""

    _fields_ = (("scratch", c_void_p), ("params", c_void_p * 0))


class ExchangeHeader(Structure):
    """`run` takes this record, the operand, the result, and what it needs to call Python while it waits."""

    _fields_: ClassVar[Any] = (
        ("run", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, CallHost, POINTER(Table), c_int64)),
    )


Invoke = CFUNCTYPE(c_void_p, c_void_p, c_void_p, POINTER(c_int64))


class HandlerHeader(Structure):
    """`invoke` takes this record, the pointers to the buffers, and the run's id. It returns an error, or null."""

    _fields_: ClassVar[Any] = (("invoke", Invoke),)
