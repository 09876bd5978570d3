"""On each of four ranks: functions with several maps are given shards, and whatever comes out wrong is pickled."""

import pickle
import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

import fusewright as fw

sys.path.append(str(Path(__file__).parents[2]))
from frontend.sharding.maps import CASES, W, X

COMM = MPI.COMM_WORLD


def own_part(array, spec):
    for axis, names in enumerate(spec):
        if names:
            array = np.split(array, 4, axis)[[0, 2, 1, 3][COMM.rank] if names == ("b", "a") else COMM.rank]
    return array


wrong = {}
for name, (function, expected, spec) in CASES.items():
    got, wanted = fw.jit(function, comm=COMM)(W, own_part(X, ["d"])), own_part(expected, spec)
    if got.shape != wanted.shape or not np.allclose(got, wanted, rtol=1e-5, atol=1e-5):
        wrong[name] = got
Path(sys.argv[1], str(COMM.rank)).write_bytes(pickle.dumps(wrong))
