"""On each rank: rank 1 runs the statement that it is given, before Fusewright has been told of any communicator."""

import sys
from sys import exit as imported_exit  # noqa: F401

import fusewright  # noqa: F401

# isort: split
from mpi4py import MPI

if MPI.COMM_WORLD.rank == 1:
    exec(sys.argv[1])
MPI.COMM_WORLD.Barrier()
sys.exit(0)
