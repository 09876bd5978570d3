"""Values of native code, with C's operators."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import c_bool, c_int64, c_void_p
from typing import Any

from fusewright.backends.llvm.builder.types import CType, Type, field_of, is_part_of, pointer_to, type_of
from fusewright.backends.llvm.symbols import Symbol
from fusewright.backends.llvm.text import Body, Bytes

BOOL, WORD, POINTER = type_of(c_bool), type_of(c_int64), type_of(c_void_p)


class Writer:
    """The function that is being written."""

    def __init__(self, body: Body, returns: Type) -> None:
        self.body, self.returns = body, returns
        self.loops: list[tuple[str, str]] = []  # where `again` and `leave` go
        self.last_when = ""  # the label after it


_WRITER: ContextVar[Writer] = ContextVar("writer")
writer = _WRITER.get


@contextmanager
def writing(body: Body, returns: CType = None) -> Iterator[None]:
    """Lets the builder add to a function that is otherwise written as text."""
    token = _WRITER.set(Writer(body, type_of(returns)))
    try:
        yield
    finally:
        _WRITER.reset(token)


def emit(kind: Type, expression: str) -> Value:
    return Value(kind, writer().body.define(expression))


def _arithmetic(signed: str, unsigned: str = "", is_reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        if self._type.llvm == "ptr" and signed in ("add", "sub") and isinstance(other, Value | int):
            return _step(self, other if signed == "add" else 0 - other)
        kind, left, right = _alike(other, self) if is_reflected else _alike(self, other)
        if not kind.bits:
            raise TypeError(f"{signed} needs integers, not {kind.llvm}")
        return emit(kind, f"{signed if kind.is_signed else unsigned or signed} {kind.llvm} {left}, {right}")

    return apply


def _comparison(test: str) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Operand) -> Value:
        kind, left, right = _alike(self, other)
        sign = "" if test in ("eq", "ne") else "s" if kind.is_signed else "u"
        return emit(BOOL, f"icmp {sign}{test} {kind.llvm} {left}, {right}")

    return apply


class Value:
    """An integer, a bool, a float or a pointer.

    Through a pointer, `p.field`, `p[n]` and, for a scalar, `p.value` read or write memory at once. Reading a struct or
    an array gives a pointer to it, and writing one copies it. `p + n` counts in elements, or in bytes for `c_void_p`.
    A function pointer can be called. For bools, `&`, `|` and `~` are "and", "or" and "not". Division is C's.
    """

    __slots__ = ("_text", "_type")
    _text: str
    _type: Type

    def __init__(self, kind: Type | CType, text: str) -> None:
        object.__setattr__(self, "_type", kind if type(kind) is Type else type_of(kind))
        object.__setattr__(self, "_text", text)

    __add__ = __radd__ = _arithmetic("add")
    __mul__ = __rmul__ = _arithmetic("mul")
    __and__ = __rand__ = _arithmetic("and")
    __or__ = __ror__ = _arithmetic("or")
    __xor__ = _arithmetic("xor")
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", is_reflected=True)
    __floordiv__, __rfloordiv__ = _arithmetic("sdiv", "udiv"), _arithmetic("sdiv", "udiv", is_reflected=True)
    __mod__, __lshift__, __rshift__ = _arithmetic("srem", "urem"), _arithmetic("shl"), _arithmetic("ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("lt"), _comparison("le"), _comparison("gt"), _comparison("ge")
    __eq__: Any = _comparison("eq")
    __ne__: Any = _comparison("ne")
    __iter__ = None  # Python would index for ever

    def __invert__(self) -> Value:
        return self ^ (True if self._type is BOOL else -1)

    def __bool__(self) -> bool:
        raise TypeError("a native value is not known yet: use `with when(...)`, `&`, `|` and `~`")

    def __getattr__(self, name: str) -> Value:
        return _load(*_member(self, name))

    def __setattr__(self, name: str, value: Operand) -> None:
        _store(*_member(self, name), value)

    def __getitem__(self, index: Value | int) -> Value:
        return _load(_step(self, index)._text, _target(self))

    def __setitem__(self, index: Value | int, value: Operand) -> None:
        _store(_step(self, index)._text, _target(self), value)

    def __call__(self, *args: Operand) -> Value:
        prototype = self._type.ctype
        return call(self, prototype._restype_, prototype._argtypes_, args)


Operand = Value | Symbol | int | float | bytes | None  # bytes are a C string, and None is the null pointer


class _Addresses:
    def __init__(self, pointer: Value) -> None:
        self._pointer = pointer

    def __getattr__(self, name: str) -> Value:
        address, ctype = _member(self._pointer, name)
        return Value(pointer_to(ctype), address)


def at(pointer: Value) -> _Addresses:
    """`at(p).field` is the address of the field."""
    return _Addresses(pointer)


def cast(value: Operand, ctype: CType) -> Value:
    """As in C, between any integers and pointers."""
    value, kind = as_value(value), type_of(ctype)
    if kind is not BOOL and (kind.llvm == "ptr") != (value._type.llvm == "ptr"):
        verb = "inttoptr" if kind.llvm == "ptr" else "ptrtoint"
        return emit(kind, f"{verb} {value._type.llvm} {value._text} to {kind.llvm}")
    return Value(kind, value._text if kind.llvm == "ptr" else spell(value, kind))


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    kind, first, second = _alike(if_true, if_false)
    return emit(kind, f"select i1 {spell(condition, BOOL)}, {kind.llvm} {first}, {kind.llvm} {second}")


def minimum(first: Value, second: Value | int) -> Value:
    return select(first < second, first, second)


def text_of(value: Operand) -> str:
    """With its type, for a line that is written as text."""
    value = as_value(value)
    return f"{value._type.llvm} {value._text}"


def call(callee: Value | Symbol, returns: CType, params: Sequence[Any], args: Sequence[Operand]) -> Value:
    """The last parameter may be `...`."""
    kinds = [type_of(param) for param in params if param is not ...]
    name, result, prototype = spell(callee, POINTER), type_of(returns), ""
    if len(kinds) < len(params):
        prototype = f" ({''.join(f'{kind.llvm}, ' for kind in kinds)}...)"
        kinds += [as_value(arg)._type for arg in args[len(kinds) :]]
    if len(kinds) != len(args):
        raise TypeError(f"{name} takes {len(kinds)} arguments, not {len(args)}")
    given = ", ".join([f"{kind.llvm} {kind.extension}{spell(arg, kind)}" for kind, arg in zip(kinds, args)])
    expression = f"call {result.llvm}{prototype} {name}({given})"
    if returns is not None:
        return emit(result, expression)
    writer().body.line(expression)
    return Value(result, "")


def as_value(operand: Operand) -> Value:
    if isinstance(operand, Value):
        return operand
    kind = BOOL if isinstance(operand, bool) else WORD if isinstance(operand, int) else POINTER
    return Value(kind, spell(operand, kind))


def spell(operand: Operand, kind: Type) -> str:
    """The operand as that type. Integers convert as in C, and a pointer must point to the right thing, or be void."""
    if isinstance(operand, Value):
        own, text = operand._type, operand._text
        if own.llvm == kind.llvm and is_part_of(kind.target, own.target):
            return text
        if kind is BOOL:
            return writer().body.define(f"icmp ne {own.llvm} {text}, {'0' if own.bits else 'null'}")
        if own.bits and kind.bits:
            verb = "trunc" if own.bits > kind.bits else "sext" if own.is_signed else "zext"
            return writer().body.define(f"{verb} {own.llvm} {text} to {kind.llvm}")
        raise TypeError(f"expected {kind}, and got {own}")
    if kind.bits and isinstance(operand, int):
        return str(int(operand))
    if kind.llvm in ("float", "double") and isinstance(operand, int | float):
        return f"0x{struct.pack('>d', kind.ctype(operand).value).hex()}"
    if kind.llvm != "ptr" or isinstance(operand, int | float):
        raise TypeError(f"expected {kind}, and got {operand!r}")
    if operand is None:
        return "null"
    return writer().body.use(Bytes(operand + b"\0") if isinstance(operand, bytes) else operand)


def _alike(left: Operand, right: Operand) -> tuple[Type, str, str]:
    """Both as the wider type of the two, or as the left one's. A Python number takes the other's type."""
    values = [operand for operand in (left, right) if isinstance(operand, Value)] or [as_value(left)]
    kind = max([value._type for value in values], key=lambda kind: kind.bits)
    return kind, spell(left, kind), spell(right, kind)


def _target(pointer: Value) -> CType:
    if pointer._type.target is None:
        raise TypeError(f"{pointer._type} points to no known type")
    return pointer._type.target


def _step(pointer: Value, count: Value | int) -> Value:
    size = ctypes.sizeof(pointer._type.target or ctypes.c_char)
    return emit(pointer._type, f"getelementptr [{size} x i8], ptr {pointer._text}, i64 {spell(count, WORD)}")


def _member(pointer: Value, name: str) -> tuple[str, CType]:
    target = pointer._type.target
    offset, ctype = (0, target) if name == "value" and target and type_of(target).llvm else field_of(target, name)
    address = writer().body.define(f"getelementptr i8, ptr {pointer._text}, i64 {offset}") if offset else pointer._text
    return address, ctype


def _load(address: str, ctype: CType) -> Value:
    kind = type_of(ctype)
    return emit(kind, f"load {kind.llvm}, ptr {address}") if kind.llvm else Value(pointer_to(ctype), address)


def _store(address: str, ctype: CType, value: Operand) -> None:
    kind, line = type_of(ctype), writer().body.line
    if kind is BOOL:  # LLVM would leave the other bits of the byte undefined
        line(f"store {text_of(cast(cast(value, c_bool), ctypes.c_uint8))}, ptr {address}")
    elif kind.llvm:
        line(f"store {kind.llvm} {spell(value, kind)}, ptr {address}")
    else:
        source = spell(value, pointer_to(ctype))
        line(f"call void @llvm.memcpy.p0.p0.i64(ptr {address}, ptr {source}, i64 {ctypes.sizeof(ctype)}, i1 0)")
