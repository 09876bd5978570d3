"""Runs Python on several ranks of this machine, in shared memory alone: run_ranks.py RANKS ARGUMENTS..."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

# The first needs no network at all.
LAUNCHERS = ("mpiexec.gforker", "mpiexec")
SHARED_MEMORY_ONLY = {"UCX_TLS": "self,sm", "OMPI_MCA_btl": "self,sm", "OMPI_MCA_pml": "ob1"}


def find_launcher() -> str | None:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return next(filter(None, (shutil.which(name, path=path) for name in LAUNCHERS)), None)


def remove_shared_memory(launcher_pid: int) -> None:
    """MPICH names it by a hash (FNV-1a) of gforker's process id alone, and leaves it behind if the job is aborted.

    A later job whose launcher gets the same id would read the old messages, and fail or hang as it starts.
    """
    job = 0x811C9DC5
    for byte in f"kvs_{launcher_pid}_0".encode():
        job = (job ^ byte) * 0x01000193 % 2**32
    Path(f"/dev/shm/mpich_shm_{job:x}_0").unlink(missing_ok=True)


def main(ranks: str, *arguments: str) -> int:
    launcher = find_launcher()
    if not launcher:
        sys.exit("there is no mpiexec; pip install mpi4py mpich")
    job = subprocess.Popen(
        [launcher, "-n", ranks, sys.executable, *arguments],
        env=os.environ | SHARED_MEMORY_ONLY,
        preexec_fn=lambda: remove_shared_memory(os.getpid()),
    )
    try:
        return job.wait()
    finally:
        remove_shared_memory(job.pid)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
