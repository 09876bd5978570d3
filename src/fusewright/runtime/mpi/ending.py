"""What a rank does as its process exits, so that no other is left waiting for it."""

from __future__ import annotations

import functools
import sys
import time
from typing import Protocol

from mpi4py import MPI
from mpi4py.run import set_abort_status

from fusewright.errors import Error

# For the other ranks to hear why and to say so, and for the launcher to pass on what was printed.
_GRACE_SECONDS = 1.0


class _Team(Protocol):
    def break_off(self, error: BaseException) -> None: ...

    def is_relayed(self, error: BaseException) -> bool: ...

    def leave(self) -> None: ...


_TEAMS: dict[_Team, None] = {}
_CAUSES: list[BaseException] = []  # the job is ended only once


def enrol(team: _Team) -> None:
    _watch_finalize()
    _TEAMS[team] = None


def discharge(team: _Team) -> None:
    del _TEAMS[team]


def describe(error: BaseException) -> str:
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "it was interrupted"
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def end_job(error: BaseException) -> None:
    """Tell the other ranks, and have MPI end them all when this process exits. They may be anywhere, even asleep."""
    if MPI.COMM_WORLD.size == 1 or _CAUSES:
        return
    _CAUSES.append(error)
    status = error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 1
    if not any(team.is_relayed(error) for team in _TEAMS):
        hows = {KeyboardInterrupt: "was interrupted", SystemExit: f"exited with status {status}"}
        sys.stderr.write(
            f"fusewright: rank {MPI.COMM_WORLD.rank} {hows.get(type(error), 'failed')}, which ends the job\n"
        )
    for team in _TEAMS:
        team.break_off(error)
    sys.stdout.flush()
    sys.stderr.flush()
    set_abort_status(status)
    time.sleep(_GRACE_SECONDS)


def leave() -> None:
    for team in _TEAMS:
        team.leave()


@functools.cache
def _watch_finalize() -> None:
    """MPI_Finalize first deletes these attributes, which is how a user's own call of it is seen."""
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: leave()), True)
