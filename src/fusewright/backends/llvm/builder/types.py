"""What LLVM needs to know of a ctypes type."""

from __future__ import annotations

import ctypes
import functools
from typing import Any, NamedTuple

CType = Any  # a class of ctypes, or None for no value


class Type(NamedTuple):
    ctype: CType
    llvm: str  # empty for a struct or an array, which is only ever pointed to
    bits: int = 0  # of an integer, and 1 of a bool
    is_signed: bool = False
    target: CType = None  # of a pointer that has one

    @property
    def extension(self) -> str:
        """C passes a narrow integer in a whole register."""
        return "" if not 0 < self.bits < 32 else "signext " if self.is_signed else "zeroext "


@functools.cache
def type_of(ctype: CType) -> Type:
    if ctype is None:
        return Type(None, "void")
    if issubclass(ctype, ctypes.Structure | ctypes.Union | ctypes.Array):
        return Type(ctype, "")
    if issubclass(ctype, ctypes._Pointer):
        return Type(ctype, "ptr", target=ctype._type_)
    code = getattr(ctype, "_type_", "P")  # a function pointer has none
    if code in "PzO":
        return Type(ctype, "ptr")
    if code in "fd":
        return Type(ctype, "float" if code == "f" else "double")
    bits = 1 if code == "?" else 8 * ctypes.sizeof(ctype)
    return Type(ctype, f"i{bits}", bits, code in "bhilq")


@functools.cache
def pointer_to(ctype: CType) -> Type:
    """A pointer to an array points to its first element, as in C. Making a class with `POINTER` would be slow."""
    return Type(None, "ptr", target=ctype._type_ if issubclass(ctype, ctypes.Array) else ctype)


@functools.cache
def field_of(struct: CType, name: str) -> tuple[int, CType]:
    """Its offset and its type."""
    for base in getattr(struct, "__mro__", ()):
        for field, ctype in vars(base).get("_fields_", ()):
            if field == name:
                return getattr(struct, name).offset, ctype
    raise AttributeError(f"{getattr(struct, '__name__', 'what this points to')} has no field {name!r}")


def is_part_of(inner: CType, outer: CType) -> bool:
    """Whether a pointer to the outer type may stand for one to the inner."""
    return inner is None or outer is None or issubclass(outer, inner)
