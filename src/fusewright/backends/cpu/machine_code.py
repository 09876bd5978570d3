"""From LLVM text to an object file, and from that to addresses in this process."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any

import llvmlite.binding as llvm

from fusewright.backends.cpu.processors import Processor

# A fork while another thread is inside LLVM would leave the child a lock that nobody releases.
_IN_LLVM = threading.RLock()
os.register_at_fork(before=_IN_LLVM.acquire, after_in_parent=_IN_LLVM.release, after_in_child=_IN_LLVM.release)


@functools.cache
def _target_machine(triple: str, name: str, features: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu=name, features=features, opt=2, reloc="pic", codemodel="small")


def translate(text: str, processor: Processor, into: str) -> Any:
    """The module as optimised "llvm" text, as "asm" text, or as the bytes of an "object" file.

    The text has its vectors and hoisting already, so one pass is left to do: small locals become registers.
    """
    with _IN_LLVM, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _target_machine(processor.triple, processor.name, processor.features)
        module.triple, module.data_layout = processor.triple, str(machine.target_data)
        module.verify()
        with llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)) as builder:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.run(module, builder)
            passes.close()
        if into == "llvm":
            return str(module)
        return machine.emit_assembly(module) if into == "asm" else machine.emit_object(module)


class Library:
    """Loaded code, which stays for as long as this object does."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None) -> None:
        with _IN_LLVM:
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

    def __del__(self, lock: threading.RLock = _IN_LLVM) -> None:
        with lock:
            for part in (vars(self).get("_tracker"), vars(self).get("_linker")):
                if part:
                    part.close()
