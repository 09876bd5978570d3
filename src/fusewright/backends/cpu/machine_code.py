"""From LLVM text to an object file, and from that to addresses in this process."""

from __future__ import annotations

import ctypes
import io
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from fusewright.backends.cpu.processors import Processor
from fusewright.backends.llvm.compiler import Machine, ObjectFile, optimised
from fusewright.ir.targets import CpuTarget

_LENGTH_BYTES = 8
_LIBRARIES_PER_LINKER = 32


def describe(processor: Processor) -> str:
    """All that decides what LLVM makes of a text."""
    return f"{processor}, llvmlite {llvmlite.__version__}, LLVM {llvm.llvm_version_info}"


def translate(text: str, processor: Processor, into: str) -> str:
    """The module as optimised "llvm" text or as "asm" text."""
    with optimised(text, processor.triple, processor.name, processor.features) as (module, machine):
        return str(module if into == "llvm" else machine.emit_assembly(module))


def machine_for(processor: Processor, is_quick: bool) -> Machine:
    """Quick code is left to the part of LLVM that is most used that way: x86-64 without AVX-512."""
    if is_quick and processor.isa == "x86_64":
        return Machine(processor.triple, processor.name, f"{processor.features},-avx512f".lstrip(","), is_quick=True)
    return Machine(processor.triple, processor.name, processor.features)


def quick_target(target: CpuTarget) -> CpuTarget:
    """That machine, as a kernel's writer sees it."""
    return replace(target, vector_bytes=min(32, target.vector_bytes))


def can_be_quick(kernel_text: str) -> bool:
    """An intrinsic of the processor's may need a feature that quick code lacks, and LLVM would end the process."""
    return "@llvm.x86." not in kernel_text


def generate(text: str, processor: Processor, is_quick: bool = False) -> bytes:
    """Code for a `Library`. Other threads can run, and generate code, meanwhile."""
    return joined([ObjectFile(text, machine_for(processor, is_quick)).generate().take()])


def joined(object_files: Iterable[bytes]) -> bytes:
    """Code for a `Library`: each file after its length."""
    return b"".join([len(file).to_bytes(_LENGTH_BYTES) + file for file in object_files])


def _object_files(code: bytes) -> Iterator[bytes]:
    stream = io.BytesIO(code)
    while length := int.from_bytes(stream.read(_LENGTH_BYTES)):
        yield stream.read(length)


class Linkers:
    """One is slow to make, but keeps something of all that it ever loaded. So each serves a few libraries."""

    def __init__(self) -> None:
        self._places: list[tuple[Any, str]] = []

    def place(self) -> tuple[Any, str]:
        """A linker, and a name that is new to it."""
        with suppress(IndexError):
            return self._places.pop()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # The older linker maps code and constants apart, and ends the process if they land over 2 GiB from each other.
        linker = llvm.create_lljit_compiler(use_jit_link=True)
        self._places.extend([(linker, f"fusewright{n}") for n in range(1, _LIBRARIES_PER_LINKER)])
        return linker, "fusewright"


_LINKERS = Linkers()


class Library:
    """Loaded code, which stays for as long as this object does."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None) -> None:
        linker, place = _LINKERS.place()
        builder = llvm.JITLibraryBuilder().add_current_process()
        for file in _object_files(code):
            builder.add_object_img(file)
        for name in exports:
            builder.export_symbol(name)
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        self._tracker = builder.link(linker, place)
        self._unload = weakref.finalize(self, _unload, self._tracker, linker)
        self._unload.atexit = False

    def address(self, name: str) -> int:
        return int(self._tracker[name])

    def keep_forever(self) -> None:
        """For code that threads may still be in when the interpreter exits."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._unload.detach()))


def _unload(tracker: Any, linker_kept_until_then: Any) -> None:
    tracker.close()
