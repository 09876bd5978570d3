"""The object file of an exported program: its code, its constants, the pool, and the one function that is visible.

Only the kernels are compiled for the chosen processor. All that runs before it has been checked, or as the library is
loaded and unloaded, runs on any.
"""

from __future__ import annotations

import ctypes
import hashlib
from ctypes import POINTER, c_int, c_void_p

from fusewright.backends.cpu import pool
from fusewright.backends.cpu.compilation import Compilation
from fusewright.backends.cpu.entering import enter, no_mark
from fusewright.backends.cpu.float_mode import FLUSH_BITS, set_mode_for
from fusewright.backends.cpu.layout import Table
from fusewright.backends.cpu.processors import BASELINES
from fusewright.backends.cpu.tasks import run_tasks
from fusewright.backends.llvm.builder import (
    External,
    Function,
    Global,
    Imported,
    Value,
    aligned_up,
    atomic_load,
    atomic_store,
    cast,
    copy_bytes,
    function,
    ret,
    unless,
    when,
)
from fusewright.backends.llvm.compiler import Machine, ObjectFile
from fusewright.backends.llvm.symbols import Symbol, module_text
from fusewright.passes.memory.arena import ALIGNMENT, aligned, pack_constants
from fusewright.tools.export.cores import usable_cores
from fusewright.tools.export.features import processor_check
from fusewright.tools.export.interface import Status

_POINTER_BYTES = ctypes.sizeof(c_void_p)

_is_checked = Global("is_checked", c_int)  # asking the processor takes microseconds in a virtual machine
_never_stop = Function("never_stop", lambda table: 0, c_int, c_void_p)


@function(None)
def _start_pool() -> None:
    pool.allow_cores(usable_cores())
    External("pthread_atfork", c_int, c_void_p, c_void_p, c_void_p)(None, None, pool.reset_pool)


# The priority puts these before the constructors of the user's own objects, and after their destructors. From
# `llvm.global_ctors`, llvmlite would make the older `.ctors` section, which some linkers ignore. With `llvm.used`, the
# target machine would remember the two globals' addresses, and retain whatever a later module has there.
_POOL_LIFETIME = f"""
@on.load = internal global ptr @{_start_pool.name}, section ".init_array.00101", align 8
@on.unload = internal global ptr @{pool.stop_pool.name}, section ".fini_array.00101", align 8
@llvm.compiler.used = appending global [2 x ptr] [ptr @on.load, ptr @on.unload], section "llvm.metadata"
"""


class _Constants(Imported):
    """LLVM is slow to read large constants, so it gets a mark and then zeros, and they are put in afterwards."""

    is_defined = True

    def __init__(self, size: int, mark: str) -> None:
        super().__init__("constants", None)
        self._size, self._mark = size, mark

    def definition(self, linkage: str) -> str:
        marked, rest = f"[{len(self._mark)} x i8]", f"[{max(self._size - len(self._mark), 0)} x i8]"
        contents = f'{{{marked} c"{self._mark}", {rest} zeroinitializer}}'
        return f"@{self.name} = {linkage}constant {{{marked}, {rest}}} {contents}, align {ALIGNMENT}"


def scratch_bytes(compilation: Compilation) -> int:
    """From its first aligned address, the scratch holds the entry's table and then the arena."""
    return ALIGNMENT + _table_bytes(compilation) + aligned(compilation.arena_bytes)


def object_file(compilation: Compilation, name: str) -> bytes:
    """It is generated as one unit, since joining several would take a linker."""
    processor, native = compilation.processor, compilation.native
    constants = pack_constants(compilation.program, native.constants)
    mark = hashlib.sha512(native.text.encode()).hexdigest()[:ALIGNMENT]  # which the code cannot happen to contain
    hidden: list[Symbol] = [
        *native.support,
        set_mode_for(processor.isa),
        placeholder := _Constants(constants.size, mark),
    ]
    parts = [f'source_filename = "{name}"']
    parts.append(native.attribute_group(f'"target-cpu"="{processor.name}" "target-features"="{processor.features}"'))
    if processor.target.threads > 1:
        hidden += [_start_pool, pool.stop_pool, pool.pause_for(processor.isa)]
        parts.append(_POOL_LIFETIME)
    text = "\n".join([*parts, module_text([_run(compilation, name, placeholder)], hidden)])
    code = ObjectFile(text, Machine(processor.triple, BASELINES[processor.isa], "")).generate().take()
    start, view = code.index(mark.encode()), memoryview(code)
    return b"".join([view[:start], constants.data, view[start + constants.size :]])


def _table_bytes(compilation: Compilation) -> int:
    program = compilation.program
    return aligned(ctypes.sizeof(Table) + _POINTER_BYTES * (len(program.parameters) + len(program.results)))


def _run(compilation: Compilation, name: str, constants: Symbol) -> Function:
    arg_count, result_count = len(compilation.program.parameters), len(compilation.program.results)

    def write(args: Value, results: Value, scratch: Value) -> Value:
        for pointer in [scratch, *[args] * bool(arg_count), *[results] * bool(result_count)]:
            with unless(pointer):
                ret(Status.NULL_POINTER)
        with when(atomic_load(_is_checked(), "monotonic") == 0):
            with unless(processor_check(compilation.processor)()):
                ret(Status.WRONG_PROCESSOR)
            atomic_store(_is_checked(), 1, "monotonic")
        start = aligned_up(scratch, ALIGNMENT)
        table = cast(start, POINTER(Table))
        table.poll, table.arena = _never_stop, start + _table_bytes(compilation)
        table.constants, table.mark = constants, no_mark
        if compilation.processor.target.threads > 1:
            table.share, table.run_tasks = pool.share, run_tasks
        copy_bytes(table.buffers, args, _POINTER_BYTES * arg_count)
        copy_bytes(table.buffers + arg_count, results, _POINTER_BYTES * result_count)
        return enter(compilation.native.entry, table, FLUSH_BITS[compilation.processor.isa] * compilation.options.ftz)

    return Function(name, write, c_int, c_void_p, c_void_p, c_void_p)
