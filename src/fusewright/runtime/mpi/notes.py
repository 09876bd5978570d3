"""Short messages between ranks, by which one that waits learns that it would wait for ever."""

from __future__ import annotations

import ctypes
import enum
import json
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

_NOTE_TAG, _FAREWELL_TAG = 1, 2
_LONGEST_TEXT = 2000  # so that a note is sent at once, whether or not anyone listens


class Kind(enum.StrEnum):
    FAILED = enum.auto()  # in one step, after which the ranks may go on together
    BROKEN = enum.auto()  # for good
    WAITING = enum.auto()  # for a long time, in the step that the text describes


class Note(NamedTuple):
    kind: Kind
    rank: int
    step: int
    text: str


class Farewell(NamedTuple):
    rank: int
    steps: int  # that it finished before it exited


class Mailbox:
    """What needs no answer goes only to the next rank of a ring, so a healthy job sends one message for each rank."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self._next = (comm.rank + 1) % comm.size
        self._sending: list[MPI.Request] = []
        self._heard, self._said = farewells = np.zeros((2, len(Farewell._fields)), np.int64)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(farewells))  # MPI may use it after Python has ended
        self._listening = comm.Irecv(self._heard, (comm.rank - 1) % comm.size, _FAREWELL_TAG)

    def tell_all(self, note: Note) -> None:
        for rank in range(self._comm.size):
            if rank != self._comm.rank:
                self._tell(rank, note)

    def tell_next(self, note: Note) -> None:
        self._tell(self._next, note)

    def _tell(self, rank: int, note: Note) -> None:
        data = json.dumps(note._replace(text=note.text[:_LONGEST_TEXT])).encode()
        self._sending.append(self._comm.Isend(data, rank, _NOTE_TAG))

    def collect(self) -> list[Note]:
        self._sending = [request for request in self._sending if not request.Test()]
        notes, status = [], MPI.Status()
        while message := self._comm.Improbe(MPI.ANY_SOURCE, _NOTE_TAG, status):
            data = bytearray(status.Get_count())
            message.Recv(data)
            kind, *rest = json.loads(data)
            notes.append(Note(Kind(kind), *rest))
        return notes

    def farewell(self) -> Farewell | None:
        """Of the first to exit among the ranks before this one, if the one just before it has."""
        return Farewell(*self._heard.tolist()) if self._listening.Test() else None

    def close(self, steps: int) -> None:
        """It waits for nothing: MPI_Finalize sees the messages through."""
        self.collect()
        earlier = self.farewell()
        self._said[:] = earlier if earlier and earlier.steps < steps else Farewell(self._comm.rank, steps)
        for request in (self._listening, self._comm.Isend(self._said, self._next, _FAREWELL_TAG)):
            if not request.Test():
                request.Free()
