"""What a rank does as its process exits, so that no other is left waiting for it."""

from __future__ import annotations

import atexit
import functools
import os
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


_TEAMS: list[_Team] = []


def enrol(team: _Team) -> None:
    _TEAMS.append(team)


def describe(error: BaseException) -> str:
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "it was interrupted"
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def end_job(error: BaseException) -> None:
    """Tell the other ranks, and have MPI end them all when this process exits. They may be anywhere, even asleep."""
    if MPI.COMM_WORLD.size == 1:
        return
    if not any(team.is_relayed(error) for team in _TEAMS):
        how = "was interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        sys.stderr.write(f"fusewright: rank {MPI.COMM_WORLD.rank} {how}, which ends the job\n")
    for team in _TEAMS:
        team.break_off(error)
    sys.stdout.flush()
    sys.stderr.flush()
    set_abort_status(1)
    time.sleep(_GRACE_SECONDS)


@functools.cache
def watch_exit() -> None:
    atexit.register(_at_exit, os.getpid())
    # MPI_Finalize first deletes these attributes, which is how a user's own call of it is seen.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: _leave()), True)


def _at_exit(process: int) -> None:
    if os.getpid() != process or MPI.Is_finalized():
        return
    if (error := _uncaught()) is not None:
        end_job(error)
    _leave()


def _leave() -> None:
    for team in _TEAMS:
        team.leave()


def _uncaught() -> BaseException | None:
    """The exception that ends this process. Prompts and test runners note others in the same place."""
    error: BaseException | None = getattr(sys, "last_value", None)
    if error is None or hasattr(sys, "ps1") or not error.__traceback__ or error.__traceback__.tb_frame.f_back:
        return None
    return error
