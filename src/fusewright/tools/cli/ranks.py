"""What `--mpi` changes for a command: each process that mpiexec starts has files and lines of its own."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fusewright.api.ranks import team_of
from fusewright.errors import Error


class Rank:
    """This process's part in a command. With no communicator it is the only one."""

    def __init__(self, comm: Any) -> None:
        self.comm = comm
        self._team = team_of(comm)

    def own(self, file: Path) -> Path:
        if self._team and str(file) == "-":
            raise Error("with --mpi, ranks cannot share standard input or output; give the name of a file")
        return Path(str(file).replace("{rank}", str(self.comm.rank))) if self.comm else file

    def own_output(self, file: Path) -> Path:
        """A name that several ranks have gets the rank before its suffix."""
        file = self.own(file)
        if self._team and len(set(self._from_all(str(file)))) < self._team.size:
            return file.with_name(f"{file.stem}.{self._team.rank}{file.suffix}")
        return file

    def lines(self, own: list[str]) -> list[str]:
        """What to print here. Rank 0 speaks for all, so that their lines do not mix."""
        if not self._team:
            return own
        everyone = self._from_all(own)
        return [f"rank {n}: {line}" for n, lines in enumerate(everyone) for line in lines if self._team.rank == 0]

    def _from_all(self, value: Any) -> list[Any]:
        assert self._team
        with self._team.meeting("reporting"):
            return self._team.share(value)


@contextmanager
def as_rank(mpi: bool) -> Iterator[Rank]:
    """Any failure inside ends the whole job."""
    if not mpi:
        yield Rank(None)
        return
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second is for a missing MPI library
        cause = str(error).partition("\n")[0]
        remedy = "run pip install '.[mpi]' mpich in Fusewright's folder"
        raise Error(f"--mpi needs mpi4py and an MPI library ({cause}); {remedy}") from None
    from fusewright.runtime.mpi.ending import end_job

    try:
        yield Rank(MPI.COMM_WORLD)
    except (Error, KeyboardInterrupt) as error:
        if MPI.COMM_WORLD.size == 1:
            raise
        if isinstance(error, Error):
            sys.stderr.write(f"{error}\n" if error.place else f"error: {error}\n")
        end_job(error)
        sys.exit(1)
