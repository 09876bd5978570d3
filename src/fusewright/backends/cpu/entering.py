"""How the dispatcher and an exported function call a program's entry. It is here so that no program compiles it."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import POINTER, c_int64

from fusewright.backends.cpu.float_mode import set_mode
from fusewright.backends.cpu.layout import Table
from fusewright.backends.llvm.builder import Function, Operand, Value

no_mark = Function("no_mark", lambda table, number: None, None, POINTER(Table), c_int64)


def enter(entry: Callable[[Value], Value], table: Value, flush_bits: Operand) -> Value:
    table.caller_mode = mode = set_mode(flush_bits)
    table.run_id = 0
    status = entry(table)
    set_mode(mode)
    return status
