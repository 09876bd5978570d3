"""Memory on the stack, copies, and atomic operations."""

from __future__ import annotations

import ctypes

from fusewright.backends.llvm.builder.types import CType, Type, pointer_to, type_of
from fusewright.backends.llvm.builder.values import BOOL, POINTER, WORD, Operand, Value, emit, spell, writer
from fusewright.backends.llvm.text import PROMOTED


def local(ctype: CType, extra_bytes: int = 0, alignment: int = 16) -> Value:
    """A pointer to memory that lasts until the function returns, and may hold anything."""
    return _allocate(ctype, "%v", f"[{ctypes.sizeof(ctype) + extra_bytes} x i8], align {alignment}")


def variable(ctype: CType, first: Operand) -> Value:
    """A local scalar that ends up in a register. It is read and written as `.value`."""
    pointer = _allocate(ctype, PROMOTED, "i8" if ctype is ctypes.c_bool else type_of(ctype).llvm)
    pointer.value = first
    return pointer


def _allocate(ctype: CType, prefix: str, what: str) -> Value:
    body = writer().body
    name = body.name(prefix)
    body.scopes[0].lines.insert(0, f"{name} = alloca {what}")
    return Value(pointer_to(ctype), name)


def aligned_up(pointer: Value, alignment: int) -> Value:
    beyond = Value(POINTER, pointer._text) + (alignment - 1)
    return emit(POINTER, f"call ptr @llvm.ptrmask.p0.i64(ptr {beyond._text}, i64 {-alignment})")


def copy_bytes(target: Operand, source: Operand, count: Value | int) -> None:
    pointers = f"ptr {spell(target, POINTER)}, ptr {spell(source, POINTER)}"
    writer().body.line(f"call void @llvm.memcpy.p0.p0.i64({pointers}, i64 {spell(count, WORD)}, i1 0)")


def fill_bytes(target: Value, byte: int, count: Value | int) -> None:
    writer().body.line(f"call void @llvm.memset.p0.i64(ptr {target._text}, i8 {byte}, i64 {spell(count, WORD)}, i1 0)")


# An order is one of LLVM's: monotonic, acquire, release, acq_rel or seq_cst.


def atomic_load(pointer: Value, order: str = "seq_cst") -> Value:
    kind = _held(pointer)
    return emit(kind, f"load atomic {kind.llvm}, ptr {pointer._text} {order}, align {ctypes.sizeof(kind.ctype)}")


def atomic_store(pointer: Value, value: Operand, order: str = "seq_cst") -> None:
    size = ctypes.sizeof(_held(pointer).ctype)
    writer().body.line(f"store atomic {_fitted(pointer, value)}, ptr {pointer._text} {order}, align {size}")


def atomic_add(pointer: Value, value: Operand, order: str = "seq_cst") -> Value:
    """Returns what was there before."""
    return emit(_held(pointer), f"atomicrmw add ptr {pointer._text}, {_fitted(pointer, value)} {order}")


def atomic_and(pointer: Value, value: Operand, order: str = "seq_cst") -> Value:
    return emit(_held(pointer), f"atomicrmw and ptr {pointer._text}, {_fitted(pointer, value)} {order}")


def atomic_swap(pointer: Value, value: Operand, order: str = "seq_cst") -> Value:
    return emit(_held(pointer), f"atomicrmw xchg ptr {pointer._text}, {_fitted(pointer, value)} {order}")


def compare_and_swap(pointer: Value, expected: Operand, value: Operand) -> Value:
    """Returns whether the value was stored."""
    operands = f"{_fitted(pointer, expected)}, {_fitted(pointer, value)}"
    outcome = writer().body.define(f"cmpxchg ptr {pointer._text}, {operands} seq_cst seq_cst")
    return emit(BOOL, f"extractvalue {{{_held(pointer).llvm}, i1}} {outcome}, 1")


def _held(pointer: Value) -> Type:
    return type_of(pointer._type.target)


def _fitted(pointer: Value, value: Operand) -> str:
    kind = _held(pointer)
    return f"{kind.llvm} {spell(value, kind)}"
