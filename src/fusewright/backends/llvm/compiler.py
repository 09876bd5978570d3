"""The way into LLVM itself."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from fusewright.backends.llvm.text import PROMOTED
from fusewright.deferring import IMPORTING, BetweenForks


class Machine(NamedTuple):
    """What code is generated for. Quick code takes less than half the time to generate, and twice as long to loop."""

    triple: str
    processor: str
    features: str
    is_quick: bool = False

    def borrow(self) -> Any:
        """One of LLVM's target machines serves one thread at a time, and is slow to warm up."""
        with suppress(IndexError):
            return _IDLE.setdefault(self, []).pop()
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        level = 0 if self.is_quick else 1 if self.triple.startswith("x86") else 2  # x86 orders instructions for itself
        made = llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.processor, features=self.features, opt=level, reloc="pic", codemodel="small"
        )
        made.layout = str(made.target_data)
        return made


COMPILING = threading.RLock()  # for support code, which a process loads once
_GENERATING = BetweenForks()
_IDLE: dict[Machine, list[Any]] = {}

# A fork while another thread holds a lock would leave the child one that nobody releases. Any thread takes
# llvmlite's own when it frees one of llvmlite's objects, in an import too. The last lock listed is taken first.
for _lock in (llvm.ffi.lib._lock._lock, _GENERATING, IMPORTING, COMPILING):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def _borrowed(machine: Machine) -> Iterator[Any]:
    made = machine.borrow()
    try:
        yield made
    finally:
        _IDLE[machine].append(made)


def _parse(text: str, machine: Machine, context: Any) -> Any:
    """The text has its vectors and hoisting already, so one pass is left to do: small locals become registers."""
    with _borrowed(machine) as target_machine:
        module = llvm.parse_assembly(text, context)
        module._owned = True  # by its context, since as garbage the two may go in either order
        module.triple, module.data_layout = machine.triple, target_machine.layout
        module.verify()
        if PROMOTED in text:  # llvmlite leaks a little with every pass builder
            with llvm.create_pass_builder(target_machine, llvm.create_pipeline_tuning_options(0)) as builder:
                passes = llvm.create_new_module_pass_manager()
                passes.add_sroa_pass()
                passes.run(module, builder)
                passes.close()
    return module


@contextmanager
def optimised(text: str, triple: str, processor: str, features: str) -> Iterator[tuple[Any, Any]]:
    """The module, and the target machine that generates its code."""
    machine = Machine(triple, processor, features)
    with llvm.create_context() as context:
        module = _parse(text, machine, context)
        with _borrowed(machine) as target_machine:
            yield module, target_machine


class ObjectFile:
    """One that is being made. Only `generate` takes long, and it needs neither the GIL nor any lock meanwhile.

    A thread waits for milliseconds each time that it takes the GIL from a busy one, so all other calls are left out
    of it.
    """

    def __init__(self, text: str, machine: Machine) -> None:
        self.machine, self._context = machine, llvm.create_context()
        self.module = _parse(text, machine, self._context)

    def generate(self) -> ObjectFile:
        """LLVM allows that at once for modules in different contexts, but llvmlite takes one lock around every call."""
        unlocked, message = llvm.ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn, ctypes.c_char_p()
        with _borrowed(self.machine) as target_machine, _GENERATING:
            self.buffer = unlocked(target_machine, self.module, 1, ctypes.byref(message))
        assert self.buffer, message.value
        return self

    def take(self) -> bytes:
        library, buffer = llvm.ffi.lib, self.buffer
        code = ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
        library.LLVMPY_DisposeMemoryBuffer(buffer)
        self._context.close()  # a finalizer would swallow a Ctrl-C that came meanwhile
        return code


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
