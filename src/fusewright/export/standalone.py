"""The LLVM module of an exported program: its code, its constants, the pool, and the one function that is visible."""

from __future__ import annotations

import re

import numpy as np

from fusewright.backends.cpu.compilation import Compilation
from fusewright.backends.cpu.entry import ENTRY
from fusewright.backends.cpu.layout import Slot
from fusewright.backends.cpu.pool import pool_text
from fusewright.backends.llvm.text import Body
from fusewright.memory.arena import ALIGNMENT, aligned, pack_constants

_POINTER_BYTES = 8
_VISIBLE = re.compile(r"^define (?!internal )", re.MULTILINE)

_NEVER_STOP = """
define internal i32 @never.stop(ptr %table) #0 {
  ret i32 0
}
"""
# The priority puts these before the constructors of the user's own objects, and after their destructors.
_POOL_LIFETIME = """
declare i32 @pthread_atfork(ptr, ptr, ptr)

define internal void @start_pool() {
  call void @reset_pool()
  call i32 @pthread_atfork(ptr null, ptr null, ptr @reset_pool)
  ret void
}

@llvm.global_ctors = appending global [1 x {i32, ptr, ptr}] [{i32, ptr, ptr} {i32 101, ptr @start_pool, ptr null}]
@llvm.global_dtors = appending global [1 x {i32, ptr, ptr}] [{i32, ptr, ptr} {i32 101, ptr @stop_pool, ptr null}]
"""


def scratch_bytes(compilation: Compilation) -> int:
    """From its first aligned address, the scratch holds the entry's table and then the arena."""
    return ALIGNMENT + _table_bytes(compilation) + aligned(compilation.arena_bytes)


def write_standalone(compilation: Compilation, function: str) -> str:
    processor, native = compilation.processor, compilation.native
    hidden, entries = [native.text, _NEVER_STOP], {Slot.POLL: "@never.stop", Slot.CONSTANTS: "@constants"}
    if processor.target.threads > 1:
        hidden += [pool_text(processor.isa), _POOL_LIFETIME]
        entries[Slot.SHARE] = "@share"
    code = _VISIBLE.sub("define internal ", "\n".join(hidden))
    constants = _constants(pack_constants(compilation.program, native.constants))
    return "\n".join([f'source_filename = "{function}"', code, _run(compilation, function, entries), constants])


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


def _constants(block: np.ndarray) -> str:
    escaped = "\\" * bool(block.size) + block.data.hex("\\")
    return f'@constants = internal constant [{block.size} x i8] c"{escaped}", align {ALIGNMENT}'
