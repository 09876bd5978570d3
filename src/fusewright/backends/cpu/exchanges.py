"""A program's exchanges, as calls of MPI from native code. MPI's addresses and handles never reach its own code."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_int, c_int32, c_int64, c_void_p
from typing import Any

from mpi4py import MPI

from fusewright.backends.cpu import libc
from fusewright.backends.cpu.extensions import Extension
from fusewright.backends.cpu.layout import LENT, CallHost, ExchangeHeader
from fusewright.backends.cpu.machine_code import Library
from fusewright.backends.llvm.builder import (
    External,
    Function,
    Value,
    again,
    cast,
    copy_bytes,
    fill_bytes,
    function,
    local,
    loop,
    ret,
    unless,
    variable,
    when,
)
from fusewright.backends.llvm.compiler import COMPILING
from fusewright.errors import Error
from fusewright.runtime.cache import Cache
from fusewright.runtime.mpi.exchanges import Exchange
from fusewright.runtime.mpi.team import LOOK_SECONDS, failure
from fusewright.runtime.peers import HostFunction

_Handle: Any = c_int32 if MPI._sizeof(MPI.Comm) == 4 else c_void_p  # in MPICH, and in Open MPI
_EAGER_TESTS = 128
_LOADED: list[Library] = []


class _Record(ExchangeHeader):
    _fields_ = (
        ("comm", _Handle),
        ("datatype", _Handle),
        ("count", c_int),  # for each rank
        ("source", c_int),  # the rank to receive from, or this one's own
        ("target", c_int),
        ("has_sent", POINTER(c_int)),
        ("copied_bytes", c_int64),
        ("zeroed_bytes", c_int64),
    )


class NativeExchange:
    """`address` is that of its record. Native code calls the object itself while it waits."""

    def __init__(self, exchange: HostFunction, cache: Cache | None) -> None:
        assert isinstance(exchange, Exchange)
        with COMPILING:
            if not _LOADED:
                _LOADED.append(Extension(_FUNCTIONS, cache).load())
        self._exchange = exchange
        self._record = _Record(has_sent=ctypes.pointer(exchange.links.team.communicators.has_sent))
        self.address = ctypes.addressof(self._record)
        self._fill()
        exchange.links.on_connecting.append(self._fill)

    def _fill(self) -> None:
        it, record = self._exchange, self._record
        if it.opcode == "replica-id":
            name, record.source = _own_rank.name, it.links.rank
        else:
            name, record.source = it.opcode.replace("-", "_") if it.comm else _stand_aside.name, it.source
        record.run = type(record.run)(_LOADED[0].address(name))
        record.comm, record.datatype = it.comm.handle, it.datatype.handle
        record.count, record.target = it.count, it.target
        record.copied_bytes, record.zeroed_bytes = it.copied_bytes, it.zeroed_bytes

    def __call__(self, error_code: int) -> None:
        if error_code:
            raise failure(error_code)
        self._exchange.links.team.look()


def _mpi(name: str, *params: Any) -> External:
    """In the very library that mpi4py uses. The last parameter, a request or a status, is left out."""
    try:
        address = ctypes.cast(ctypes.CDLL(MPI.__file__)[name], c_void_p).value
    except AttributeError:
        raise Error(f"this MPI library has no {name}; it must be of version 3 or later") from None
    return External(name, c_int, *params, c_void_p, address=address)


_MESSAGE = c_void_p, c_int, _Handle
_Iallgather, _Ialltoall = (_mpi(name, *_MESSAGE, *_MESSAGE, _Handle) for name in ("MPI_Iallgather", "MPI_Ialltoall"))
_Irecv, _Isend = (_mpi(name, *_MESSAGE, c_int, c_int, _Handle) for name in ("MPI_Irecv", "MPI_Isend"))
_Ibcast = _mpi("MPI_Ibcast", *_MESSAGE, c_int, _Handle)
_Test = _mpi("MPI_Test", c_void_p, POINTER(c_int))

_Start = Callable[[External, *tuple[Value | int, ...]], None]
_FUNCTIONS: list[Function] = []


def _exchange(write: Callable[[Value, Value, Value, _Start], None]) -> Function:
    """`write` gets the record, the operand, the result, and a way to start requests, which are then waited for."""

    def whole(record: Value, given: Value, made: Value, call_host: Value, table: Value, number: Value) -> int:
        started: list[tuple[Value, Value]] = []

        def start(routine: External, *args: Value | int) -> None:
            request, record.has_sent.value = local(c_int64), 1
            started.append((routine(*args, record.comm, request), request))

        copy_bytes(made, given, record.copied_bytes)
        fill_bytes(made, 0, record.zeroed_bytes)
        write(record, given, made, start)
        for code, request in started:
            with unless(_wait(code, request, call_host, table, number)):
                ret(LENT)
        return 0

    params = POINTER(_Record), c_void_p, c_void_p, CallHost, c_void_p, c_int64
    _FUNCTIONS.append(Function(write.__name__.lstrip("_"), whole, c_int, *params))
    return _FUNCTIONS[-1]


@_exchange
def _own_rank(record: Value, given: Value, made: Value, start: _Start) -> None:
    cast(made, POINTER(c_int32)).value = record.source


@_exchange
def _stand_aside(record: Value, given: Value, made: Value, start: _Start) -> None:
    """For a rank that is in none of the groups."""


@_exchange
def _all_gather(record: Value, given: Value, made: Value, start: _Start) -> None:
    start(_Iallgather, given, record.count, record.datatype, made, record.count, record.datatype)


@_exchange
def _all_to_all(record: Value, given: Value, made: Value, start: _Start) -> None:
    start(_Ialltoall, given, record.count, record.datatype, made, record.count, record.datatype)


@_exchange
def _collective_broadcast(record: Value, given: Value, made: Value, start: _Start) -> None:
    start(_Ibcast, made, record.count, record.datatype, 0)


@_exchange
def _collective_permute(record: Value, given: Value, made: Value, start: _Start) -> None:
    start(_Irecv, made, record.count, record.datatype, record.source, 0)
    start(_Isend, given, record.count, record.datatype, record.target, 0)


@function(ctypes.c_bool, c_int, c_void_p, CallHost, c_void_p, c_int64)
def _wait(started: Value, request: Value, call_host: Value, table: Value, number: Value) -> None:
    """False if Python raised.

    MPI_Wait would never return if another rank had failed, and would let no Ctrl-C in. So this tests, and now and then
    calls Python, with MPI's error code in the place of pointers.
    """

    def ask_python(code: Value | int) -> None:
        with when(call_host(table, number, cast(code, c_void_p))):
            ret(False)

    is_done, status, tests, looked = local(c_int), local(c_int64 * 16), variable(c_int64, 0), variable(c_int64, 0)
    with when(started):
        ask_python(started)
    with loop():
        with when(code := _Test(request, is_done, status)):
            ask_python(code)
        with when(is_done.value):
            ret(True)
        tests.value += 1
        with when(tests.value <= _EAGER_TESTS):
            again()
        libc.sched_yield()  # the rank that this one waits for may need its core
        with when((now := libc.nanoseconds()) - looked.value > int(LOOK_SECONDS * 1e9)):
            with when(looked.value):
                ask_python(0)
            looked.value = now
