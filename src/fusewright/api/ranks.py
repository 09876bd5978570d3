"""Compiles and calls a program on all the ranks of a communicator."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fusewright.api.executable import Executable
from fusewright.errors import Error
from fusewright.frontend.given import Given
from fusewright.ir.graph.modules import Module
from fusewright.options import Options
from fusewright.runtime.peers import Peers

if TYPE_CHECKING:
    from fusewright.api.report.report import Report
    from fusewright.runtime.mpi.exchanges import Links
    from fusewright.runtime.mpi.team import Team

_SAME_ON_ALL_RANKS = ("target", "ftz", "contract", "tf32")  # they change the messages, or the values in them


def expect_ranks(comm: Any) -> bool:
    """Are there others? This needs none of them to join in."""
    if comm is None:
        return False
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Intracomm) or not comm:
        raise Error(f"comm must be an mpi4py communicator, such as mpi4py.MPI.COMM_WORLD, not {comm!r}")
    if not mpi.Is_initialized() or mpi.Is_finalized():
        raise Error("comm cannot be used before MPI is initialized, or after it is finalized")
    from fusewright.runtime.mpi import cores, exits

    cores.advise_on_binding()
    exits.watch()
    return bool(comm.size > 1)


def team_of(comm: Any) -> Team | None:
    """All ranks ask together. A communicator of one rank is as good as none."""
    if not expect_ranks(comm):
        return None
    from fusewright.runtime.mpi.team import Team

    return Team.of(comm)


def compile_together(
    team: Team,
    source: str | Path | bytes | Module,
    choose: Callable[[], Options],
    build: Callable[[Given, Options, Peers], Executable],
) -> Executable:
    """What is wrong on any rank is raised on all."""
    from fusewright.runtime.mpi.exchanges import Links

    with team.meeting("compiling"):
        with team.agreement():
            given, options = Given(source, team.size), choose()
        _check_alike(team, given, options)
        options = dataclasses.replace(options, threads=options.threads or team.machine.threads)
        links = Links(team)
        # One rank of each machine compiles, with all of its cores, and the others then find the code in the cache.
        with team.agreement():
            early = build(given, options, links) if team.machine.is_first or not options.cache else None
        with team.agreement():
            executable = early or build(given, options, links)
        if not links.comms:
            return executable
        with team.agreement():
            links.connect()
        return Together(executable, links)


def _check_alike(team: Team, given: Given, options: Options) -> None:
    digests, *choices = zip(*team.share([given.digest(), *(getattr(options, name) for name in _SAME_ON_ALL_RANKS)]))
    for name, values in zip(_SAME_ON_ALL_RANKS, choices):
        if rank := _odd_one(values):
            raise Error(
                f"all ranks need the same {name}, but rank 0 has {values[0]!r} and rank {rank} has {values[rank]!r}"
            )
    if _odd_one(digests):  # the texts may differ only in the files and lines that they came from
        with team.agreement():
            own = given.meaning(), _signature(given.module)
        meanings, signatures = zip(*team.share(own))
        if rank := _odd_one(meanings):
            how = f"that of rank 0 is {signatures[0]}, and that of rank {rank} is {signatures[rank]}"
            if signatures[0] == signatures[rank]:
                how = f"on ranks 0 and {rank} both are {signatures[0]}, but an op or a constant differs"
            raise Error(f"the ranks were given different programs: {how}")


def _odd_one(values: tuple[Any, ...]) -> int:
    """The first rank whose value is not rank 0's, or else 0."""
    return next((rank for rank, value in enumerate(values) if value != values[0]), 0)


def _signature(module: Module) -> str:
    shapes = [str(parameter.shape.logical()) for parameter in module.entry.parameters]
    return f"{module.name}({', '.join(shapes)})"


class Together(Executable):
    """An executable that all ranks call at once. If it fails on one, the others hear of it."""

    def __init__(self, executable: Executable, links: Links) -> None:
        self._name, self._options, self._stages = executable._name, executable._options, executable._stages
        self._executable = executable
        self._links = links
        self._doing = f"calling '{executable._name}', as compiled in step {links.program}"
        self.was_cached = executable.was_cached

    def __call__(self, *args: Any) -> Any:
        links = self._links
        return links.team.call(self._doing, links.program, links.connect, self._executable, *args)

    def explain(self) -> Report:
        return self._executable.explain()

    def profile(self, *args: Any) -> Report:
        raise Error("a program that exchanges values between ranks cannot be profiled; explain() lists its steps")

    def _emit(self, stage: str) -> str:
        return self._executable._emit(stage)
