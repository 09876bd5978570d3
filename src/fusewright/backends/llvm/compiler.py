"""The way into LLVM itself."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import llvmlite.binding as llvm

from fusewright.backends.llvm.text import PROMOTED

COMPILING = threading.RLock()  # target machines are shared

# A fork while another thread holds a lock would leave the child one that nobody releases. Any thread takes
# llvmlite's own when it frees one of llvmlite's objects. The last lock listed is taken first.
for _lock in (llvm.ffi.lib._lock._lock, COMPILING):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@functools.cache
def _target_machine(triple: str, name: str, features: str, number: int) -> Any:
    """Each serves one thread at a time, so there are several with different numbers."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu=name, features=features, opt=2, reloc="pic", codemodel="small")


@contextmanager
def optimised(text: str, triple: str, processor: str, features: str) -> Iterator[tuple[Any, Any]]:
    """The module, and the target machine that generates its code.

    The text has its vectors and hoisting already, so one pass is left to do: small locals become registers.
    """
    with COMPILING, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _target_machine(triple, processor, features, 0)
        module.triple, module.data_layout = triple, str(machine.target_data)
        module.verify()
        if PROMOTED in text:  # llvmlite leaks a little with every pass builder
            with llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)) as builder:
                passes = llvm.create_new_module_pass_manager()
                passes.add_sroa_pass()
                passes.run(module, builder)
                passes.close()
        yield module, machine


def features_of(triple: str, processor: str, features: str, candidates: Sequence[str]) -> list[str]:
    """The candidates that code for this processor may use.

    llvmlite cannot list them. But LLVM inlines a function that asks for a feature only into one that has it.
    """
    lines = []
    for n, feature in enumerate(candidates):
        asking = ",".join(filter(None, [features, f"+{feature}"]))
        lines += [f'define internal void @ask.{n}() "target-features"="{asking}" {{', "call void @act()", "ret void }"]
        lines += [f"define void @call.{n}() {{", f"call void @ask.{n}()", "ret void }"]
    with (
        optimised("\n".join([*lines, "declare void @act()"]), triple, processor, features) as (module, machine),
        llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)) as builder,
    ):
        builder.getModulePassManager().run(module, builder)
        left = {function.name for function in module.functions}
    return [feature for n, feature in enumerate(candidates) if f"ask.{n}" not in left]


def object_files(texts: Sequence[str], triple: str, processor: str, features: str, threads: int) -> list[bytes]:
    """Generate the code of several modules at once.

    LLVM allows that for modules in different contexts, but llvmlite takes one lock around every call, so this
    calls past it.
    """
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and a program from the cache needs neither
    from queue import SimpleQueue

    with COMPILING, ExitStack() as stack:
        machines: SimpleQueue[Any] = SimpleQueue()
        for number in range(min(threads, len(texts))):
            machines.put(_target_machine(triple, processor, features, number + 1))
        unlocked = llvm.ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn

        def generate(module: Any) -> Any:
            machine, message = machines.get(), ctypes.c_char_p()
            buffer = unlocked(machine, module, 1, ctypes.byref(message))
            machines.put(machine)
            assert buffer, message.value
            return buffer

        modules = (stack.enter_context(optimised(text, triple, processor, features))[0] for text in texts)
        with ThreadPoolExecutor(machines.qsize()) as pool:
            buffers = list((pool.map if machines.qsize() > 1 else map)(generate, modules))
        library = llvm.ffi.lib
        for buffer in buffers:
            stack.callback(library.LLVMPY_DisposeMemoryBuffer, buffer)
        return [ctypes.string_at(library.LLVMPY_GetBufferStart(b), library.LLVMPY_GetBufferSize(b)) for b in buffers]
