"""Types, literals and the body of a function."""

from __future__ import annotations

import functools
import hashlib
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fusewright.backends.llvm.symbols import Definition, Symbol
from fusewright.ir.graph.dtypes import F32, F64, PRED, DType

if TYPE_CHECKING:  # a program from the cache needs no kernels
    from fusewright.ir.kernel.ir import Const

PROMOTED = "%local"  # how the names start of the locals that should become registers


@functools.cache
def scalar_type(dtype: DType) -> str:
    return "float" if dtype is F32 else "double" if dtype is F64 else f"i{dtype.bits}"


@functools.cache
def memory_type(dtype: DType) -> str:
    return "i8" if dtype is PRED else scalar_type(dtype)


def vector_type(element: str, lanes: int) -> str:
    """With no lanes, the scalar."""
    return f"<{lanes} x {element}>" if lanes else element


@functools.lru_cache(maxsize=1 << 12)
def literal(value: Const) -> str:
    if value.dtype is F64:
        return f"0x{value.bits:016X}"
    if value.dtype is not F32:
        return str(value.bits)
    # A float is spelt as the equal double. Converting would quieten a signalling NaN, so that is done by hand.
    if value.bits & 0x7F800000 == 0x7F800000:
        return f"0x{value.bits >> 31 << 63 | 0x7FF << 52 | (value.bits & 0x7FFFFF) << 29:016X}"
    return f"0x{struct.unpack('<Q', struct.pack('<d', value.number))[0]:016X}"


def integers(element: str, numbers: Iterable[int]) -> str:
    return f"<{', '.join([f'{element} {number}' for number in numbers])}>"


def shuffle_mask(numbers: Iterable[int]) -> str:
    return _shuffle_mask(tuple(numbers))


@functools.lru_cache(maxsize=1 << 10)
def _shuffle_mask(lanes: tuple[int, ...]) -> str:
    return f"<{len(lanes)} x i32> {integers('i32', lanes)}"


def symbol(name: str) -> str:
    """A user's name, as part of a symbol."""
    return re.sub(r"[^A-Za-z0-9_.]", "_", name)[:80]


class Bytes(Symbol):
    """A constant. It is named after its contents, so a module has one of each."""

    is_defined = is_interchangeable = is_private = True

    def __init__(self, data: bytes) -> None:
        self.name, self._data = f"bytes.{hashlib.sha256(data).hexdigest()[:24]}", data
        self.declaration = f"@{self.name} = external constant i8"

    def definition(self, linkage: str) -> str:
        escaped = "".join(f"\\{byte:02X}" for byte in self._data)
        return f'@{self.name} = {linkage}constant [{len(self._data)} x i8] c"{escaped}", align 8'


class Copies(Symbol):
    """A constant array of equal elements."""

    is_defined = is_interchangeable = is_private = True

    def __init__(self, value: Const, count: int) -> None:
        self.name, element = f"copies.{count}x{value.dtype}.{value.bits:x}", scalar_type(value.dtype)
        self.declaration = f"@{self.name} = external constant i8"
        whole = vector_type(element, count)  # in a packed struct, or LLVM would align it to its own size
        self._text = f"constant <{{ {whole} }}> <{{ {whole} splat ({element} {literal(value)}) }}>, align 64"

    def definition(self, linkage: str) -> str:
        return f"@{self.name} = {linkage}{self._text}"


class Scope:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.known: dict[Any, str] = {}


class Body:
    """Instructions in nested scopes. A scope joins its parent when it closes, so a line can still go before a loop."""

    def __init__(self) -> None:
        self.scopes = [Scope()]
        self.depth = 0
        self.block = "entry"
        self._count = 0
        self._uses: dict[Symbol, None] = {}

    def name(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def use(self, used: Symbol) -> str:
        self._uses[used] = None
        return f"@{used.name}"

    def line(self, text: str) -> None:
        self.scopes[-1].lines.append(text)

    def define(self, expression: str, depth: int = -1) -> str:
        self._count += 1
        name = f"%v{self._count}"
        self.scopes[depth].lines.append(f"{name} = {expression}")
        return name

    def once(self, expression: str, depth: int) -> str:
        """Define a value at that depth, unless it is there already."""
        known = self.scopes[depth].known
        name = known.get(expression)
        if name is None:
            name = known[expression] = self.define(expression, depth)
        return name

    def label(self, name: str) -> None:
        self.line(f"{name}:")
        self.block = name

    def jump(self, label: str) -> None:
        self.line(f"br label %{label}")

    @contextmanager
    def scope(self) -> Iterator[Scope]:
        scope = Scope()
        self.scopes.append(scope)
        self.depth += 1
        yield scope
        self.depth -= 1
        self.scopes.pop()
        self.scopes[-1].lines += scope.lines

    @contextmanager
    def when(self, condition: str, is_rare: bool = False) -> Iterator[None]:
        inside, after = self.name("then"), self.name("after")
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if is_rare else ""
        with self.scope():
            self.line(f"br i1 {condition}, label %{inside}, label %{after}{weights}")
            self.label(inside)
            yield
            self.jump(after)
            self.label(after)

    def finish(self, name: str, header: str) -> Definition:
        """The header is what follows `define`."""
        return Definition(name, header, self.scopes[0].lines, self._uses)
