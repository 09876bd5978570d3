"""How the ranks on one machine share it."""

from __future__ import annotations

import functools
import os
import sys
from collections import Counter
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from mpi4py import MPI

from fusewright.runtime import cgroups
from fusewright.runtime.cores import allowed_cores, cpu_quota

_THREADS_OF_A_CORE = 2


class Machine(NamedTuple):
    threads: int  # this rank's share of the cores
    is_first: bool  # of the ranks on it


def share_machine(comm: MPI.Intracomm) -> Machine:
    """Each core is split evenly among the ranks that may use it, and a quota among those in its control group."""
    own, group = allowed_cores(), cgroups.memberships(Path("/"))
    neighbours = comm.Split_type(MPI.COMM_TYPE_SHARED, comm.rank)
    cores, groups = zip(*neighbours.allgather((own, group)))
    is_first = neighbours.rank == 0
    neighbours.Free()
    users = Counter(core for each in cores for core in each)
    share = min(sum(Fraction(1, users[core]) for core in own), Fraction(cpu_quota(Path("/")), groups.count(group)))
    return Machine(max(1, int(share)), is_first)


@functools.cache
def advise_on_binding() -> None:
    """Open MPI binds each rank to one core unless it is told otherwise, though the others stand idle."""
    ranks, cores = int(os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", 0)), len(allowed_cores())
    if MPI.COMM_WORLD.rank == 0 and cores <= _THREADS_OF_A_CORE and 0 < 2 * ranks * cores <= (os.cpu_count() or 1):
        sys.stderr.write(
            f"fusewright: Open MPI has bound this rank to {cores} of the machine's {os.cpu_count()} CPUs;"
            " give mpiexec --bind-to none to use them all\n"
        )
