"""On each rank: calls a program for ever, until rank 1 stops in the way that the argument names."""

import os
import signal
import sys
import threading
import time

from mpi4py import MPI

import fusewright as fw

ENDLESS = """HloModule endless
any { a = pred[] parameter(0) b = pred[] parameter(1) ROOT r = or(a, b) }
test { x = pred[] parameter(0) ROOT r = all-reduce(x), to_apply=any }
trip { ROOT x = pred[] parameter(0) }
ENTRY main { x = pred[] parameter(0) ROOT r = while(x), condition=test, body=trip }
"""

comm, how = MPI.COMM_WORLD, sys.argv[1]
run = fw.compile(ENDLESS, comm=comm)
if how == "finalize":
    run(False)
    MPI.Finalize()
    sys.exit()
if comm.rank == 1 and how == "exit":
    sys.exit()
if comm.rank == 1 and how == "raise":
    raise ValueError("the data ran out")
if comm.rank == 1 and how == "interrupt":
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
if how == "raise":
    time.sleep(1000)
run(True)
