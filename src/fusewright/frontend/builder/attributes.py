"""Shapes and attributes, from Python values or from their HLO text."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fusewright.errors import Error, Source
from fusewright.frontend.hlo.parser import parse_shape
from fusewright.ir.graph import codecs, limits
from fusewright.ir.graph.attributes import PadDim, SliceDim, WindowDim
from fusewright.ir.graph.dtypes import BY_NAME
from fusewright.ir.graph.instructions import Computation
from fusewright.ir.graph.ops import Attr
from fusewright.ir.graph.scanner import quote
from fusewright.ir.graph.shapes import Shape

ResultShape = Shape | str | Sequence[int]
Axes = int | Sequence[int] | str
Rows = Sequence[Sequence[int]] | str
Window = Sequence[int | Mapping[str, int]] | str


def read_shape(opcode: str, given: Any, operand: Shape | None = None) -> Shape:
    """An element type alone keeps the operand's sizes, and sizes alone keep its type."""
    try:
        if operand and operand.is_array and isinstance(given, str) and given in BY_NAME:
            given = Shape(BY_NAME[given], operand.dims)
        elif operand and operand.is_array and isinstance(given, tuple | list):
            given = Shape(operand.dtype, _INTEGERS.prepare(given))
        if not isinstance(given, Shape | str):
            raise TypeError
        if isinstance(given, Shape):
            limits.check_shape(given)
        return parse_shape(str(given))
    except Error as error:
        raise Error(f"{opcode} cannot have the shape {given!r}: {error.cause}") from None
    except (TypeError, ValueError):
        raise Error(f"{opcode} needs a Shape or its text, such as 'f32[2,3]', but got {given!r}") from None


class _Form(NamedTuple):
    annotation: str
    wanted: str
    prepare: Callable[[Any], Any] = lambda value: value  # to what the codec can write


def _integers(value: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, value if isinstance(value, Iterable) else [value]))


def _rows(record: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda rows: tuple(record(*map(operator.index, row)) for row in rows)


def _window_dim(dim: Any) -> WindowDim:
    return WindowDim(**dim) if isinstance(dim, Mapping) else WindowDim(operator.index(dim))


def _real(value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError
    return float(value)


_INTEGERS = _Form("Axes", "whole numbers", _integers)
_TEXT = _Form("str", "text")
_FORMS = {
    codecs.INTEGER: _Form("int", "a whole number", operator.index),
    codecs.INTEGERS: _INTEGERS,
    codecs.REAL: _Form("float", "a number", _real),
    codecs.FLAG: _Form("bool", "True or False"),
    codecs.GROUPS: _Form("Rows", "lists of devices", _rows(lambda *row: row)),
    codecs.RANGES: _Form("Rows", "(start, limit) or (start, limit, stride) for each axis", _rows(SliceDim)),
    codecs.PADDING: _Form("Rows", "(low, high) or (low, high, interior) for each axis", _rows(PadDim)),
    codecs.WINDOW: _Form(
        "Window",
        f"for each axis a size, or a dict with some of {', '.join(WindowDim._fields)}",
        lambda dims: tuple(map(_window_dim, dims)),
    ),
    codecs.SHAPES: _Form("Sequence[Shape | str]", "shapes"),
    codecs.COMPUTATION: _Form("Function", "a function"),
    codecs.COMPUTATIONS: _Form("Sequence[Function]", "functions"),
}


def annotation(attr: Attr) -> str:
    if attr.codec in _FORMS:
        return _FORMS[attr.codec].annotation
    return "Sequence[str]" if attr.default == () else "str"


def read_attribute(opcode: str, name: str, attr: Attr, value: Any) -> Any:
    """A value is written and read again, so that it is checked by the same code as a program's text."""
    codec = attr.codec
    assert codec
    if type(value) is type(attr.default) and value == attr.default:
        return value
    form = _FORMS.get(codec, _TEXT)
    try:
        if isinstance(value, str):
            text = quote(value) if codec is codecs.STRING else value
        else:
            prepared = form.prepare(value)
            if type(prepared) is tuple and not prepared:
                return ()
            text = codec.write(prepared)
        reader = _Reader(Source(name, text))
        result = codec.read(reader)
        if not reader.at_end():
            raise reader.unexpected("nothing more")
        return result
    except Error as error:
        raise Error(f"{opcode} cannot have {name}={value!r}: {error.cause}") from None
    except (TypeError, ValueError, AttributeError):
        raise Error(f"{opcode} needs {name} to be {form.wanted}, but got {value!r}") from None


class _Reader(codecs.Reader):
    def computation(self) -> Computation:
        raise Error("a function cannot be given by its name")
