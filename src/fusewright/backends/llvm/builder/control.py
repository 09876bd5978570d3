"""Branches and loops, as `with` blocks. A value that is made in a block is not seen after it: use a `variable`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from ctypes import c_bool, c_int64

from fusewright.backends.llvm.builder.memory import variable
from fusewright.backends.llvm.builder.values import BOOL, Operand, Value, cast, spell, text_of, writer


@contextmanager
def when(condition: Value) -> Iterator[None]:
    """As in C, an integer or a pointer is true unless it is zero."""
    body = writer().body
    inside, other, after = body.name("then"), body.name("else"), body.name("after")
    body.line(f"br i1 {spell(condition, BOOL)}, label %{inside}, label %{other}")
    body.label(inside)
    yield
    body.jump(after)
    body.label(other)
    body.jump(after)
    body.label(after)
    writer().last_when = after


def unless(condition: Value) -> AbstractContextManager[None]:
    return when(~cast(condition, c_bool))


@contextmanager
def otherwise() -> Iterator[None]:
    body, after = writer().body, writer().last_when
    lines = body.scopes[-1].lines
    assert lines[-1] == f"{after}:", "`otherwise` must come right after a `when`"
    del lines[-2:]
    yield
    body.jump(after)
    body.label(after)
    writer().last_when = ""


def switch(selector: Value, count: int) -> Iterator[int]:
    """What `for n in switch(...)` writes for each n is a case. The last case is also that of any other number."""
    body, kind = writer().body, selector._type.llvm
    labels, after = [body.name("case") for _ in range(count)], body.name("after")
    cases = " ".join(f"{kind} {number}, label %{label}" for number, label in enumerate(labels[:-1]))
    body.line(f"switch {text_of(selector)}, label %{labels[-1]} [{cases}]")
    for number, label in enumerate(labels):
        body.label(label)
        yield number
        body.jump(after)
    body.label(after)


@contextmanager
def loop() -> Iterator[None]:
    """Repeats until `leave` or `ret`."""
    body = writer().body
    top, after = body.name("loop"), body.name("after")
    body.jump(top)
    body.label(top)
    writer().loops.append((top, after))
    yield
    writer().loops.pop()
    body.jump(top)
    body.label(after)


@contextmanager
def each(count: Value | int, start: Value | int = 0) -> Iterator[Value]:
    """Repeats for the numbers from `start` that are less than `count`."""
    counter = variable(c_int64, start)
    with loop():
        number = counter.value
        with when(number >= count):
            leave()
        counter.value = number + 1
        yield number


def again() -> None:
    """C's `continue`."""
    _end_block(f"br label %{writer().loops[-1][0]}")


def leave() -> None:
    """C's `break`."""
    _end_block(f"br label %{writer().loops[-1][1]}")


def ret(value: Operand = None) -> None:
    """Returns from the native function, and not merely from the Python function that is writing it."""
    kind = writer().returns
    _end_block("ret void" if kind.ctype is None else f"ret {kind.llvm} {spell(value, kind)}")


def _end_block(line: str) -> None:
    body = writer().body
    body.line(line)
    body.label(body.name("dead"))
