"""A program as a C library: an object file or a shared library, and its header."""

from __future__ import annotations

from pathlib import Path

from fusewright.backends.cpu.compilation import Compilation
from fusewright.backends.cpu.processors import find_deployment
from fusewright.ir.graph.modules import Module
from fusewright.options import Options
from fusewright.tools.export.header import write_header
from fusewright.tools.export.interface import Interface, name_of
from fusewright.tools.export.linking import find_linker, link
from fusewright.tools.export.refusals import check_exportable
from fusewright.tools.export.standalone import object_file, scratch_bytes

__all__ = ["export"]


def export(module: Module, output: Path, options: Options, triple: str | None = None) -> dict[Path, bytes]:
    """The contents of the output and of the header beside it. Nothing is written."""
    name, processor = name_of(output), find_deployment(options.arch, triple, options.threads or 1)
    linker = find_linker(processor) if output.suffix == ".so" else None
    check_exportable(module)
    compilation = Compilation(module, options, processor)
    assert not compilation.native.host_calls, "a kind of host call was not refused"
    interface = Interface.of(module, name, scratch_bytes(compilation))
    code, header = object_file(compilation, interface.function), write_header(interface, options, processor)
    return {output: link(code, linker) if linker else code, output.with_suffix(".h"): header.encode()}
