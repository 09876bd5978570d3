"""From LLVM text to an object file, and from that to addresses in this process."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from fusewright.backends.cpu.processors import Processor
from fusewright.backends.llvm.compiler import IN_LLVM, optimised


def describe(processor: Processor) -> str:
    """All that decides what `translate` makes of a text."""
    return f"{processor}, llvmlite {llvmlite.__version__}, LLVM {llvm.llvm_version_info}"


def translate(text: str, processor: Processor, into: str) -> Any:
    """The module as optimised "llvm" text, as "asm" text, or as the bytes of an "object" file."""
    with optimised(text, processor.triple, processor.name, processor.features) as (module, machine):
        if into == "llvm":
            return str(module)
        return machine.emit_assembly(module) if into == "asm" else machine.emit_object(module)


class Library:
    """Loaded code, which stays for as long as this object does."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None) -> None:
        with IN_LLVM:
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            # A linker of its own, because a shared one keeps something of every library that it ever loaded.
            self._linker = llvm.create_lljit_compiler()
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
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

    def __del__(self, lock: threading.RLock = IN_LLVM) -> None:
        with lock:
            for part in (vars(self).get("_tracker"), vars(self).get("_linker")):
                if part:
                    part.close()
