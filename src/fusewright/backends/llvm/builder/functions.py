"""Functions and globals: those that we define, and those that the linker finds."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Collection
from typing import Any

from fusewright.backends.llvm.builder.control import ret
from fusewright.backends.llvm.builder.types import CType, pointer_to, type_of
from fusewright.backends.llvm.builder.values import POINTER, Operand, Value, call, writer, writing
from fusewright.backends.llvm.symbols import Definition, Symbol
from fusewright.backends.llvm.text import Body


class External(Symbol):
    """A function of C, or an intrinsic of LLVM. The last parameter may be `...`."""

    def __init__(self, name: str, returns: CType, *params: Any, address: int | None = None) -> None:
        self.name, self.returns, self.params, self.address = name, returns, params, address

    @property
    def header(self) -> str:
        kinds = [type_of(param) for param in self.params if param is not ...]
        listed = [f"{kind.llvm} {kind.extension}%p{n}" for n, kind in enumerate(kinds)] + ["..."] * (... in self.params)
        result = type_of(self.returns)
        return f"{result.extension}{result.llvm} @{self.name}({', '.join(listed)})"

    @property
    def declaration(self) -> str:  # type: ignore[override]
        return f"declare {self.header}"

    def __call__(self, *args: Operand) -> Value:
        return call(self, self.returns, self.params, args)


class Function(External):
    """`write` gets a `Value` for each parameter, and returns the result. It runs when a module first needs it."""

    is_defined = True

    def __init__(
        self, name: str, write: Callable[..., Operand], returns: CType, *params: CType, attributes: str = ""
    ) -> None:
        super().__init__(name, returns, *params)
        self._write, self._attributes = write, attributes
        self._definition: Definition | None = None

    def written(self) -> Definition:
        if self._definition:
            return self._definition
        body = Body()
        with writing(body, self.returns):
            result = self._write(*(Value(param, f"%p{n}") for n, param in enumerate(self.params)))
            if result is not None or type_of(self.returns).llvm in ("void", "ptr"):  # otherwise it ends by `ret`
                ret(result)
            body.line("unreachable")
        self._definition = body.finish(self.name, f"{self.header} nounwind {self._attributes}")
        return self._definition

    def uses(self) -> Collection[Symbol]:
        return self.written().uses()

    def definition(self, linkage: str) -> str:
        return self.written().definition(linkage)


def function(returns: CType, *params: CType) -> Callable[[Callable[..., Operand]], Function]:
    """A decorator. The types are in the order of `ctypes.CFUNCTYPE`."""
    return lambda write: Function(write.__name__.lstrip("_"), write, returns, *params)


class Imported(Symbol):
    """Memory that the linker finds. Calling this gives a pointer to it."""

    def __init__(self, name: str, ctype: CType, address: int | None = None) -> None:
        self.name, self.ctype, self.address = name, ctype, address
        self.declaration = f"@{name} = external global i8"

    def __call__(self) -> Value:
        return Value(pointer_to(self.ctype) if self.ctype else POINTER, writer().body.use(self))


class Global(Imported):
    """Memory of the module's own, which starts as zeros."""

    is_defined = True

    def definition(self, linkage: str) -> str:
        return f"@{self.name} = {linkage}global [{ctypes.sizeof(self.ctype)} x i8] zeroinitializer, align 64"


def bound(name: str, value: Any) -> Imported:
    """A global that is this very ctypes record, or else this Python object, which the caller must keep alive."""
    is_record = isinstance(value, ctypes.Structure | ctypes.Union | ctypes.Array | ctypes._SimpleCData)
    return Imported(name, type(value), ctypes.addressof(value)) if is_record else Imported(name, None, id(value))
