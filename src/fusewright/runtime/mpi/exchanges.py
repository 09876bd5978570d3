"""The exchanges of one program: which ranks each joins, and how MPI is asked to move its bytes."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

from fusewright.ir.graph.meshes import Groups
from fusewright.runtime.mpi.team import Team, failure

_LARGEST_COUNT = 2**31 - 1  # before MPI 4, a count is an int


class Links:
    """Joins one program to the other ranks."""

    def __init__(self, team: Team) -> None:
        self.team = team
        self.rank, self.size = team.rank, team.size
        self.program = team.step
        self.comms: dict[Groups, MPI.Comm] = {}  # null for a rank that is in none of the groups
        self.on_connecting: list[Callable[[], None]] = []
        team.communicators.users.add(self)

    def exchange(self, opcode: str, groups: Groups, byte_count: int) -> Exchange:
        exchange = Exchange(self, opcode, groups, byte_count)
        if opcode != "replica-id":
            self.comms.setdefault(exchange.groups, MPI.COMM_NULL)
        return exchange

    def connect(self) -> None:
        """All ranks do this together."""
        try:
            made = self.team.communicators.connect(self.program, self.team.comm, self.comms)
        except MPI.Exception as error:
            self.team.break_off(cause := failure(error.error_code))
            raise cause from None
        self.comms.update(zip(self.comms, made))
        for notify in self.on_connecting:
            notify()


class Exchange:
    """Calling it moves arrays on the host. Native code reads the same fields, and calls MPI itself."""

    def __init__(self, links: Links, opcode: str, groups: Groups, byte_count: int) -> None:
        self.links, self.opcode, self.groups = links, opcode, groups
        self.source = self.target = MPI.PROC_NULL
        own = next((group for group in groups if links.rank in group), ())
        self.copied_bytes = self.zeroed_bytes = 0  # of the result, before anything arrives
        if opcode == "collective-permute":
            self.groups = (tuple(range(links.team.size)),)
            self.source = next((source for source, target in groups if target == links.rank), MPI.PROC_NULL)
            self.target = next((target for source, target in groups if source == links.rank), MPI.PROC_NULL)
            self.zeroed_bytes = byte_count * (self.source == MPI.PROC_NULL)
        elif opcode == "collective-broadcast":
            self.copied_bytes, self.zeroed_bytes = byte_count * (own[:1] == (links.rank,)), byte_count * (not own)
        self.count, self.datatype = _as_count(byte_count // len(own) if opcode == "all-to-all" else byte_count)

    @property
    def comm(self) -> MPI.Comm:
        return self.links.comms.get(self.groups, MPI.COMM_NULL)

    def __call__(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        if self.opcode == "replica-id":
            outputs[0][...] = self.links.rank
            return
        given, made = (array.reshape(-1).view(np.uint8) for array in (*inputs, *outputs))
        made[: self.copied_bytes] = given[: self.copied_bytes]
        made[: self.zeroed_bytes] = 0
        comm, sent, received = self.comm, (given, self.count, self.datatype), (made, self.count, self.datatype)
        self.links.team.communicators.has_sent.value = 1
        try:
            if self.opcode == "collective-permute":
                requests = [comm.Irecv(received, self.source, 0), comm.Isend(sent, self.target, 0)]
            elif self.opcode == "collective-broadcast":
                requests = [comm.Ibcast(received, 0)] if comm else []
            else:
                requests = [(comm.Iallgather if self.opcode == "all-gather" else comm.Ialltoall)(sent, received)]
            self.links.team.wait(*requests)
        except MPI.Exception as error:
            raise failure(error.error_code) from None


def _as_count(byte_count: int) -> tuple[int, MPI.Datatype]:
    return (byte_count, MPI.BYTE) if byte_count <= _LARGEST_COUNT else (1, _one_element(byte_count))


@functools.cache
def _one_element(byte_count: int) -> MPI.Datatype:
    runs, rest = divmod(byte_count, _LARGEST_COUNT)
    run = MPI.BYTE.Create_contiguous(_LARGEST_COUNT)
    return MPI.Datatype.Create_struct([runs, rest], [0, byte_count - rest], [run, MPI.BYTE]).Commit()
