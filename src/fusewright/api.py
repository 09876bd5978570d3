"""From a program and options to an executable."""

from __future__ import annotations

from pathlib import Path

from fusewright.executable import Executable, Interpreted, Native
from fusewright.hlo.graph import Module
from fusewright.options import Options
from fusewright.parsing import parse


def compile(
    source: str | Path | Module,
    *,
    target: str = "cpu",
    ftz: bool = False,
    contract: bool = True,
    arch: str | None = None,
    threads: int | None = None,
) -> Executable:
    """Compile a program.

    target: "cpu", or "interpreter" for the NumPy reference.
    ftz: flush subnormal floats to zero.
    contract: let a multiply and an add round once.
    arch: an LLVM processor name; None is this machine.
    threads: None is the cores that this process may use.
    """
    options = Options(target=target, ftz=ftz, contract=contract, arch=arch, threads=threads)
    module = source if isinstance(source, Module) else parse(source)
    return Interpreted(module, options) if target == "interpreter" else Native(module, options)
