"""How the ranks on one machine share it."""

from __future__ import annotations

import os
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

from mpi4py import MPI

from fusewright.options import MAX_THREADS


class Machine(NamedTuple):
    threads: int  # this rank's share of the cores
    is_first: bool  # of the ranks on it


def share_machine(comm: MPI.Intracomm) -> Machine:
    """Each core is split evenly among the ranks that may use it, so a launcher's binding is respected."""
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    neighbours = comm.Split_type(MPI.COMM_TYPE_SHARED, comm.rank)
    users = Counter(core for cores in neighbours.allgather(own) for core in cores)
    is_first = neighbours.rank == 0
    neighbours.Free()
    return Machine(min(MAX_THREADS, max(1, int(sum(Fraction(1, users[core]) for core in own)))), is_first)
