"""From LLVM text to an object file, and from that to addresses in this process."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import llvmlite
import llvmlite.binding as llvm

from fusewright.backends.cpu.processors import Processor
from fusewright.backends.llvm.compiler import object_files, optimised
from fusewright.runtime.cores import usable_cores

_LENGTH_BYTES = 8


def describe(processor: Processor) -> str:
    """All that decides what LLVM makes of a text."""
    return f"{processor}, llvmlite {llvmlite.__version__}, LLVM {llvm.llvm_version_info}"


def translate(text: str, processor: Processor, into: str) -> str:
    """The module as optimised "llvm" text or as "asm" text."""
    with optimised(text, processor.triple, processor.name, processor.features) as (module, machine):
        return str(module if into == "llvm" else machine.emit_assembly(module))


def generate(units: Sequence[str], processor: Processor) -> bytes:
    """Code for a `Library`: an object file for each module, each after its length."""
    files = object_files(units, processor.triple, processor.name, processor.features, usable_cores())
    return b"".join(len(file).to_bytes(_LENGTH_BYTES) + file for file in files)


def _object_files(code: bytes) -> Iterator[bytes]:
    stream = io.BytesIO(code)
    while length := int.from_bytes(stream.read(_LENGTH_BYTES)):
        yield stream.read(length)


class Library:
    """Loaded code, which stays for as long as this object does."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # A linker of its own, because a shared one keeps something of every library that it ever loaded.
        self._linker = llvm.create_lljit_compiler()
        builder = llvm.JITLibraryBuilder().add_current_process()
        for file in _object_files(code):
            builder.add_object_img(file)
        for name in exports:
            builder.export_symbol(name)
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        self._tracker = builder.link(self._linker, "fusewright")

    def address(self, name: str) -> int:
        return int(self._tracker[name])

    def keep_forever(self) -> None:
        """For code that threads may still be in when the interpreter exits."""
        self._tracker.detach()
        self._linker.detach()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():  # llvmlite's modules may be gone, and so may this one's names
            return
        for part in (vars(self).get("_tracker"), vars(self).get("_linker")):  # the code goes before its linker
            if part:
                part.close()
