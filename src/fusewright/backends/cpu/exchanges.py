"""What native code needs to carry out an exchange. MPI's addresses and handles never reach a program's own code."""

from __future__ import annotations

import ctypes
import re
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI

from fusewright.backends.cpu.extensions import load_extension
from fusewright.backends.cpu.layout import LENT
from fusewright.backends.cpu.machine_code import Library
from fusewright.backends.llvm.compiler import COMPILING
from fusewright.errors import Error
from fusewright.runtime.cache import Cache
from fusewright.runtime.mpi.exchanges import Exchange, failure
from fusewright.runtime.mpi.team import LOOK_SECONDS
from fusewright.runtime.peers import HostFunction

_HANDLES = {4: {"handle": "i32", "to_handle": "trunc"}, 8: {"handle": "ptr", "to_handle": "inttoptr"}}
_LOADED: list[Library] = []


class NativeExchange:
    """`address` is that of its record in `exchanges.ll`. Native code calls the object itself while it waits."""

    def __init__(self, exchange: HostFunction, cache: Cache | None) -> None:
        assert isinstance(exchange, Exchange)
        self._exchange = exchange
        self._library = _runtime(cache)
        self._record = np.zeros(8, np.int64)
        self.address: int = self._record.ctypes.data
        self._fill()
        exchange.links.on_connecting.append(self._fill)

    def _fill(self) -> None:
        it = self._exchange
        if it.opcode == "replica-id":
            function, source = "own_rank", it.links.rank
        else:
            function, source = it.opcode.replace("-", "_") if it.comm else "stand_aside", it.source
        handles = (ctypes.c_int64(each.handle).value for each in (it.comm, it.datatype))
        self._record[:3] = self._library.address(function), *handles
        self._record[3:] = it.count, source, it.target, it.copied_bytes, it.zeroed_bytes

    def __call__(self, error_code: int) -> None:
        if error_code:
            raise failure(error_code)
        self._exchange.links.team.look()


def _runtime(cache: Cache | None) -> Library:
    with COMPILING:
        if not _LOADED:
            text = Path(__file__).with_suffix(".ll").read_text()
            constants = {"CLOCK": time.CLOCK_MONOTONIC, "LENT": LENT, "LOOK_NANOSECONDS": int(LOOK_SECONDS * 1e9)}
            exports = re.findall(r"^define i32 @(\w+)", text, re.MULTILINE)
            imports = {name: _address(name) for name in re.findall(r"^declare i32 @(MPI_\w+)", text, re.MULTILINE)}
            _LOADED.append(
                load_extension(text, {**constants, **_HANDLES[MPI._sizeof(MPI.Comm)]}, exports, cache, imports)
            )
    return _LOADED[0]


def _address(name: str) -> int:
    """In the very library that mpi4py uses."""
    try:
        return ctypes.cast(ctypes.CDLL(MPI.__file__)[name], ctypes.c_void_p).value or 0
    except AttributeError:
        raise Error(f"this MPI library has no {name}; it must be of version 3 or later") from None
