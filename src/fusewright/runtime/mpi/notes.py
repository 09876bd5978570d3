"""Short messages between ranks, by which one that waits learns that it would wait for ever."""

from __future__ import annotations

import ctypes
import enum
import json
from collections import Counter
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

_NOTE_TAG, _FAREWELL_TAG, _RECEIPT_TAG = 1, 2, 3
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
        self._heard, self._said = np.zeros((2, len(Farewell._fields)), np.int64)
        self._has_said_farewell = False
        self._sent: Counter[int] = Counter()  # notes, by rank
        self._collected = 0
        self._receipts = np.zeros((2, 0, 2), np.int64)
        self._awaited: list[MPI.Request] = []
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
        self._sent[rank] += 1

    def collect(self) -> list[Note]:
        self._sending = [request for request in self._sending if not request.Test()]
        notes, status = [], MPI.Status()
        while message := self._comm.Improbe(MPI.ANY_SOURCE, _NOTE_TAG, status):
            data = bytearray(status.Get_count())
            message.Recv(data)
            kind, *rest = json.loads(data)
            notes.append(Note(Kind(kind), *rest))
        self._collected += len(notes)
        return notes

    def farewell(self) -> Farewell | None:
        """Of the first to exit among the ranks before this one, if the one just before it has."""
        return Farewell(*self._heard.tolist()) if self._listening.Test() else None

    def expect_receipts(self) -> None:
        """Before the communicator is freed, each rank tells each how many notes it sent, so that none is left in it."""
        self._receipts = np.zeros((2, self._comm.size, 2), np.int64)  # heard and said: a count and a flag
        self._awaited = [self._comm.Irecv(row, rank, _RECEIPT_TAG) for rank, row in enumerate(self._receipts[0])]

    def say_farewell(self, steps: int, is_sound: bool) -> None:
        if self._has_said_farewell:
            return
        self._has_said_farewell = True
        earlier = self.farewell()
        self._said[:] = earlier if earlier and earlier.steps < steps else Farewell(self._comm.rank, steps)
        self._sending.append(self._comm.Isend(self._said, self._next, _FAREWELL_TAG))
        for rank, row in enumerate(self._receipts[1]):
            row[:] = self._sent[rank], is_sound
            self._sending.append(self._comm.Isend(row, rank, _RECEIPT_TAG))

    def is_empty(self) -> bool:
        """For good, once the receipts are expected and the farewell is said."""
        self.collect()
        has_heard_all = MPI.Request.Testall([self._listening, *self._awaited])
        return has_heard_all and not self._sending and self._collected == self._receipts[0, :, 0].sum()

    def all_are_sound(self) -> bool:
        return bool(self._receipts[0, :, 1].all())

    def close(self, steps: int, is_sound: bool) -> None:
        """It waits for nothing: MPI_Finalize sees the messages through."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # MPI may use its arrays after Python has ended
        self.collect()
        self.say_farewell(steps, is_sound)
        for request in (self._listening, *self._awaited, *self._sending):
            if not request.Test():
                request.Free()
