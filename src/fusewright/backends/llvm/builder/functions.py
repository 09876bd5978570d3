"""Functions and globals: those that we define, and those that the linker finds."""

from __future__ import annotations

import ctypes
import functools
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
        return call(writer().body.use(self), self.returns, self.params, args)


class Function(External):
    """`write` gets a `Value` for each parameter, and returns the result. It runs when a module first needs it."""

    is_defined = True

    def __init__(self, name: str, write: Callable[..., Operand], returns: CType, *params: CType) -> None:
        super().__init__(name, returns, *params)
        self._write = write

    @functools.cached_property
    def _written(self) -> Definition:
        body = Body()
        with writing(body, self.returns):
            result = self._write(*(Value(param, f"%p{n}") for n, param in enumerate(self.params)))
            if result is not None or type_of(self.returns).llvm in ("void", "ptr"):
                ret(result)
            body.line("unreachable")
        return body.finish(self.name, f"{self.header} nounwind")

    def uses(self) -> Collection[Symbol]:
        return self._written.uses()

    def definition(self, linkage: str) -> str:
        return self._written.definition(linkage)


def function(returns: CType, *params: CType) -> Callable[[Callable[..., Operand]], Function]:
    """A decorator. The types are in the order of `ctypes.CFUNCTYPE`."""
    return lambda write: Function(write.__name__, write, returns, *params)


class Global(Symbol):
    """Memory that starts as zeros. Calling this gives a pointer to it."""

    is_defined = True

    def __init__(self, name: str, ctype: CType) -> None:
        self.name, self._ctype = name, ctype
        self.declaration = f"@{name} = external global i8"

    def definition(self, linkage: str) -> str:
        return f"@{self.name} = {linkage}global [{ctypes.sizeof(self._ctype)} x i8] zeroinitializer, align 64"

    def __call__(self) -> Value:
        return Value(pointer_to(self._ctype) if self._ctype else POINTER, writer().body.use(self))


def bound(name: str, value: object) -> Global:
    """A global that is this very ctypes record, or else this Python object, which the caller must keep alive."""
    is_record = isinstance(value, ctypes.Structure | ctypes.Union | ctypes.Array | ctypes._SimpleCData)
    symbol = Global(name, type(value) if is_record else None)
    symbol.is_defined = False
    symbol.address = ctypes.addressof(value) if is_record else id(value)  # type: ignore[arg-type]
    return symbol
