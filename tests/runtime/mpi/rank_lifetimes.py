"""On each of two ranks: MPI is left room for few communicators, and many come and go."""

import pickle
import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

import fusewright as fw
from fusewright.runtime.mpi import communicators

WORLD, X, ROOM = MPI.COMM_WORLD, np.ones(3, np.float32), 60
PROGRAM = """HloModule m, replica_count=2
add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT r = add(a, b) }
ENTRY main { x = f32[3] parameter(0) ROOT s = all-reduce(x), to_apply=add }"""
communicators._MOST_PROGRAMS = 4


def compiled(comm, target="interpreter"):
    return fw.compile(PROGRAM, comm=comm, target=target)


def on_a_freed_communicator(target="interpreter"):
    comm = WORLD.Dup()
    executable = compiled(comm, target)
    comm.Free()
    return executable


def after_a_mistake(executable):
    try:
        executable(X[:2])
    except fw.Error:
        return executable(X)


taken = []
try:
    while True:
        taken.append(MPI.COMM_SELF.Dup())
except MPI.Exception:
    for comm in taken[:ROOM]:
        comm.Free()

old = on_a_freed_communicator("cpu")
results = [on_a_freed_communicator()(X) for _ in range(ROOM)]
kept = [compiled(WORLD, "cpu"), *(compiled(WORLD) for _ in range(ROOM))]
results += [executable(X) for executable in (*kept, old)]
results += [after_a_mistake(kept[0]) for _ in range(ROOM)]
for comm in taken[ROOM:]:
    comm.Free()
Path(sys.argv[1], str(WORLD.rank)).write_bytes(pickle.dumps({tuple(result.tolist()) for result in results}))
