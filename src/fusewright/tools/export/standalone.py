"""The object file of an exported program: its code, its constants, the pool, and the one function that is visible."""

from __future__ import annotations

import hashlib
import re

from fusewright.backends.cpu.compilation import Compilation
from fusewright.backends.cpu.entry import ENTRY
from fusewright.backends.cpu.layout import Slot
from fusewright.backends.cpu.pool import pool_text
from fusewright.backends.llvm.compiler import object_files
from fusewright.backends.llvm.text import Body
from fusewright.passes.memory.arena import ALIGNMENT, aligned, pack_constants

_POINTER_BYTES = 8
_VISIBLE = re.compile(r"^define (?!internal )", re.MULTILINE)

_NEVER_STOP = """
define internal i32 @never.stop(ptr %table) #0 {
  ret i32 0
}
"""
# The priority puts these before the constructors of the user's own objects, and after their destructors. From
# `llvm.global_ctors`, llvmlite would make the older `.ctors` section, which some linkers ignore.
_POOL_LIFETIME = """
declare i32 @pthread_atfork(ptr, ptr, ptr)

define internal void @start_pool() {
  call void @reset_pool()
  call i32 @pthread_atfork(ptr null, ptr null, ptr @reset_pool)
  ret void
}

@on.load = internal global ptr @start_pool, section ".init_array.00101", align 8
@on.unload = internal global ptr @stop_pool, section ".fini_array.00101", align 8
@llvm.used = appending global [2 x ptr] [ptr @on.load, ptr @on.unload], section "llvm.metadata"
"""


def scratch_bytes(compilation: Compilation) -> int:
    """From its first aligned address, the scratch holds the entry's table and then the arena."""
    return ALIGNMENT + _table_bytes(compilation) + aligned(compilation.arena_bytes)


def object_file(compilation: Compilation, function: str) -> bytes:
    """It is generated as one unit, since joining several would take a linker.

    LLVM is slow to read large constants, so it gets a mark and then zeros, and the constants are put in afterwards.
    """
    processor, text = compilation.processor, _code(compilation, function)
    constants = pack_constants(compilation.program, compilation.native.constants)
    mark = hashlib.sha512(text.encode()).hexdigest()[:ALIGNMENT]  # which the code cannot happen to contain
    marked, rest = f"[{len(mark)} x i8]", f"[{max(constants.size - len(mark), 0)} x i8]"
    text += f'@constants = internal constant {{{marked}, {rest}}} {{{marked} c"{mark}", {rest} zeroinitializer}}'
    (code,) = object_files([f"{text}, align {ALIGNMENT}"], processor.triple, processor.name, processor.features, 1)
    start, view = code.index(mark.encode()), memoryview(code)
    return b"".join([view[:start], constants.data, view[start + constants.size :]])


def _code(compilation: Compilation, function: str) -> str:
    processor = compilation.processor
    hidden, entries = [compilation.native.text, _NEVER_STOP], {Slot.POLL: "@never.stop", Slot.CONSTANTS: "@constants"}
    if processor.target.threads > 1:
        hidden += [pool_text(processor.isa), _POOL_LIFETIME]
        entries[Slot.SHARE] = "@share"
    code = _VISIBLE.sub("define internal ", "\n".join(hidden))
    return "\n".join([f'source_filename = "{function}"', code, _run(compilation, function, entries)])


def _table_bytes(compilation: Compilation) -> int:
    program = compilation.program
    return aligned(_POINTER_BYTES * (Slot.BUFFERS + len(program.parameters) + len(program.results)))


def _run(compilation: Compilation, function: str, entries: dict[Slot, str]) -> str:
    body, program = Body(), compilation.program
    lists = {"%args": len(program.parameters), "%results": len(program.results)}
    missing = "false"
    for pointer in ("%scratch", *filter(lists.get, lists)):
        missing = body.define(f"or i1 {missing}, {body.define(f'icmp eq ptr {pointer}, null')}")
    body.line(f"br i1 {missing}, label %refuse, label %run")
    body.label("refuse")
    body.line("ret i32 1")

    body.label("run")
    beyond = body.define(f"getelementptr i8, ptr %scratch, i64 {ALIGNMENT - 1}")
    table = body.define(f"call ptr @llvm.ptrmask.p0.i64(ptr {beyond}, i64 {-ALIGNMENT})")
    arena = body.define(f"getelementptr i8, ptr {table}, i64 {_table_bytes(compilation)}")
    for slot, pointer in {**entries, Slot.ARENA: arena}.items():
        body.line(f"store ptr {pointer}, ptr {body.define(f'getelementptr ptr, ptr {table}, i64 {slot.value}')}")
    first = Slot.BUFFERS.value
    for pointer, count in lists.items():
        slots = body.define(f"getelementptr ptr, ptr {table}, i64 {first}")
        body.line(f"call void @llvm.memcpy.p0.p0.i64(ptr {slots}, ptr {pointer}, i64 {_POINTER_BYTES * count}, i1 0)")
        first += count
    body.line(f"ret i32 {body.define(f'call i32 @{ENTRY}(ptr {table})')}")
    return body.text(f"define i32 @{function}(ptr %args, ptr %results, ptr %scratch) #0")
