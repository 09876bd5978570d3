"""From a program and options to an executable."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from fusewright.client import Client
from fusewright.executable import Executable
from fusewright.hlo.graph import Module


def compile(
    source: str | Path | Module,
    *,
    target: str = "cpu",
    ftz: bool = False,
    contract: bool = True,
    arch: str | None = None,
    threads: int | None = None,
    donate: int | Iterable[int] = (),
    cache: bool = True,
) -> Executable:
    """Compile a program, with the target's default client.

    target: "cpu", or "interpreter" for the NumPy reference.
    ftz: flush subnormal floats to zero.
    contract: let a multiply and an add round once.
    arch: an LLVM processor name; None is this machine.
    threads: None is the cores that this process may use.
    donate: the positions of arguments whose memory the program may overwrite, and its results may take.
    cache: look for the code on disk, and keep it there.
    """
    client = Client.default(target)
    return client.compile(source, ftz=ftz, contract=contract, arch=arch, threads=threads, donate=donate, cache=cache)
