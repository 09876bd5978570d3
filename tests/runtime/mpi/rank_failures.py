"""On each of two ranks: things go wrong in ways that a script can catch, and what each raised is pickled."""

import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI

import fusewright as fw
from fusewright.runtime.mpi import team

RANK = MPI.COMM_WORLD.rank
X = np.full(3, RANK + 1, np.float32)
team._LONG_SECONDS = 0.1


def program(operation="copy(x)", header=", replica_count=2", size=3):
    return f"""HloModule m{header}
    add {{ a = f32[] parameter(0) b = f32[] parameter(1) ROOT r = add(a, b) }}
    ENTRY main {{ x = f32[{size}] parameter(0) y = {operation} ROOT s = all-reduce(y), to_apply=add }}"""


def outcome(function, *args, **options):
    try:
        value = function(*args, **options)
    except (fw.Error, KeyboardInterrupt) as error:
        return f"{type(error).__name__}: {error}"
    return value.tolist() if isinstance(value, np.ndarray) else "compiled"


def refusals(comm):
    """All on one communicator, which is none the worse for them."""
    yield outcome(fw.compile, program(["copy(x)", "negate(x)"][RANK]), comm=comm)
    yield outcome(fw.compile, program(size=3 + RANK), comm=comm)
    yield outcome(fw.compile, program(header=", replica_count=4"), comm=comm)
    yield outcome(fw.compile, "x = f32[] parameter(0)", comm=comm)
    yield outcome(fw.compile, [program(), Path("missing.hlo")][RANK], comm=comm)
    yield outcome(fw.compile, program(), comm=comm, threads=[1, 0][RANK])
    yield outcome(fw.compile, program(), comm=comm, ftz=bool(RANK))
    if RANK == 0:
        fw.register_custom_call("only_here", np.negative)
    yield outcome(fw.compile, program('f32[3] custom-call(x), custom_call_target="only_here"'), comm=comm)
    yield outcome(fw.compile(program() + "\n" * RANK, comm=comm), X)


def sharing(comm):
    executable = fw.compile(program("abs(x)"), comm=comm)
    yield executable.was_cached, executable._options.threads, len(os.sched_getaffinity(0))
    yield outcome(fw.compile(program(header=""), comm=comm.Split(RANK)), X)


def recovery(comm, target="cpu"):
    def check(x):
        if x[0] < 0:
            raise ValueError("negative")
        return x

    fw.register_custom_call("check", check)
    run = fw.compile(program('f32[3] custom-call(x), custom_call_target="check"'), comm=comm, target=target)
    other = fw.compile(program(), comm=comm, target=target)
    yield outcome(run, X[:2])
    yield outcome(run, X)
    yield outcome(run, X[: 3 - RANK])
    yield outcome(run, [X, -X][RANK])
    yield outcome(other, 10 * X)
    yield outcome(run, X)


def recovery_on_the_host(comm):
    return recovery(comm, "interpreter")


def interruption(comm):
    """Rank 0 is interrupted while it waits in native code, and rank 1 hears of it at its next wait."""
    fw.register_custom_call("dawdle", lambda x: (time.sleep(0.5 * RANK), x)[1])
    run = fw.compile(program('f32[3] custom-call(x), custom_call_target="dawdle"'), comm=comm)
    quick = fw.compile(program(), comm=comm)
    if RANK == 0:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        yield outcome(run, X)
        comm.Barrier()
    else:
        comm.Barrier()
        yield outcome(quick, X)
    yield outcome(run, X)


def failure_seen_by_one(comm):
    """It comes after the last exchange, so the other rank has its result."""
    fw.register_custom_call("late", lambda x: (comm.Barrier(), x[RANK:])[1])
    late = 'all-reduce(x), to_apply=add  z = f32[3] custom-call(y), custom_call_target="late"'
    run = fw.compile(program(late).replace("all-reduce(y), to_apply=add", "copy(z)"), comm=comm)
    yield outcome(run, X)
    yield outcome(run, X)


def different_calls(comm):
    executables = [fw.compile(program(operation), comm=comm) for operation in ("copy(x)", "abs(x)")]
    yield outcome(executables[RANK], X)
    yield outcome(executables[0], X)


def call_against_compilation(comm):
    run = fw.compile(program(), comm=comm)
    yield outcome(run, X) if RANK else outcome(fw.compile, program(), comm=comm)


SCENES = (
    refusals,
    sharing,
    recovery,
    recovery_on_the_host,
    interruption,
    failure_seen_by_one,
    different_calls,
    call_against_compilation,
)
outcomes = {scene.__name__: list(scene(MPI.COMM_WORLD.Dup())) for scene in SCENES}
Path(sys.argv[1], str(RANK)).write_bytes(pickle.dumps(outcomes))
