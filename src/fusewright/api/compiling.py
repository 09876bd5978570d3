"""From a program and options to an executable."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fusewright.api.client import Client
from fusewright.api.executable import Executable
from fusewright.api.ranks import expect_ranks
from fusewright.ir.graph.modules import Module


def compile(
    source: str | Path | bytes | Module,
    *,
    target: str = "cpu",
    ftz: bool = False,
    contract: bool = True,
    max_unroll: int | None = None,
    arch: str | None = None,
    threads: int | None = None,
    tf32: bool = False,
    donate: int | Iterable[int] = (),
    device: int | None = None,
    comm: Any = None,
    cache: bool = True,
    without: str | Iterable[str] = (),
) -> Executable:
    """Compile a program, with the target's default client.

    target: "cpu", "cuda", "cuda-sim" for the same code with no GPU, "vulkan", or "interpreter" for the NumPy reference.
    ftz: flush subnormal floats to zero.
    contract: let a multiply and an add round once.
    max_unroll: the most elements for one GPU thread; None is 16 bytes' worth.
    arch: an LLVM processor name, such as "sm_90"; None is this machine.
    threads: None is the cores that this process may use.
    tf32: let a GPU's f32 dots use TF32.
    donate: the positions of arguments whose memory the program may overwrite, and its results may take.
    device: which GPU, counted from 0.
    comm: an mpi4py communicator, each rank of which is one device. All its ranks compile together.
    cache: look for the code on disk, and keep it there.
    without: optional passes to leave out, by the names that `fusewright passes` lists, or "all".
    """
    expect_ranks(comm)
    client = Client.default(target)
    return client.compile(
        source,
        ftz=ftz,
        contract=contract,
        arch=arch,
        max_unroll=max_unroll,
        threads=threads,
        tf32=tf32,
        donate=donate,
        device=device,
        comm=comm,
        cache=cache,
        without=without,
    )
