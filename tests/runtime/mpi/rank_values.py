"""On each rank: runs a pickled list of programs, each with its options and every rank's arguments."""

import pickle
import sys
from pathlib import Path

from mpi4py import MPI

import fusewright as fw
from fusewright.runtime.mpi import exchanges

comm, largest_count = MPI.COMM_WORLD, exchanges._LARGEST_COUNT
results = {}
for name, (text, options, arguments) in pickle.loads(Path(sys.argv[2]).read_bytes()).items():
    exchanges._LARGEST_COUNT = options.pop("largest_count", largest_count)
    results[name] = fw.compile(text, comm=comm, **options)(*arguments[comm.rank])
Path(sys.argv[1], str(comm.rank)).write_bytes(pickle.dumps(results))
