"""The communicators that a team's programs exchange values on. MPI has room for only a thousand or two."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Iterable

from mpi4py import MPI

from fusewright.ir.graph.meshes import Groups

_MOST_PROGRAMS = 64


class Communicators:
    """A program has its own, so ranks that call different programs can never mix their data.

    Only the programs that were connected last have any, and another is connected again when it is called. All ranks
    must agree on which those are, so a program keeps its place even once it is gone from this one.
    """

    def __init__(self) -> None:
        self.has_sent = ctypes.c_int()  # whether the latest call has started an exchange
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        self._programs: dict[int, list[MPI.Comm]] = {}  # by the step in which each was compiled

    def is_connected(self, program: int) -> bool:
        return program in self._programs

    def connect(self, program: int, whole: MPI.Comm, groupings: Iterable[Groups]) -> list[MPI.Comm]:
        """All ranks do this together. One that is in none of the groups gets a null communicator."""
        made = self._programs[program] = []
        if len(self._programs) > _MOST_PROGRAMS:
            self._free(next(iter(self._programs)))
        for groups in groupings:
            places = [(n, group.index(whole.rank)) for n, group in enumerate(groups) if whole.rank in group]
            made.append(whole.Split(*(places or [(MPI.UNDEFINED, 0)])[0]))
        return made

    def abandon(self, program: int) -> None:
        """Its communicators may hold messages. Freed, they could deliver those to whatever takes their place."""
        self._programs.pop(program, None)

    def free_all(self) -> None:
        for program in list(self._programs):
            self._free(program)

    def _free(self, program: int) -> None:
        for comm in filter(None, self._programs.pop(program)):
            comm.Free()
