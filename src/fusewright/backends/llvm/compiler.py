"""The way into LLVM itself."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm

# A fork while another thread is inside LLVM would leave the child a lock that nobody releases. It has to be
# llvmlite's own lock, since any thread takes that when it frees one of llvmlite's objects.
IN_LLVM = llvm.ffi.lib._lock._lock
os.register_at_fork(before=IN_LLVM.acquire, after_in_parent=IN_LLVM.release, after_in_child=IN_LLVM.release)


@functools.cache
def _target_machine(triple: str, name: str, features: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu=name, features=features, opt=2, reloc="pic", codemodel="small")


@contextmanager
def optimised(text: str, triple: str, processor: str, features: str) -> Iterator[tuple[Any, Any]]:
    """The module, and the target machine that generates its code.

    The text has its vectors and hoisting already, so one pass is left to do: small locals become registers.
    """
    with IN_LLVM, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _target_machine(triple, processor, features)
        module.triple, module.data_layout = triple, str(machine.target_data)
        module.verify()
        with llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)) as builder:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.run(module, builder)
            passes.close()
        yield module, machine
