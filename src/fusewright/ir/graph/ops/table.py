"""The record of an op, and shape inference through it."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from fusewright.deferring import pattern
from fusewright.errors import Error, suggestion
from fusewright.ir.graph import codecs, limits
from fusewright.ir.graph.codecs import Codec
from fusewright.ir.graph.ops.traits import Trait
from fusewright.ir.graph.shapes import Shape

Rule = TypeVar("Rule", bound=Callable[..., Shape])

NO_DEFAULT: Any = object()

# XLA has these ops, so a message should not take them for misspellings.
_UNSUPPORTED = pattern(
    r"ragged-all-to-all|(send|recv)(-done)?|set-dimension-size|dynamic-reshape|scaled-dot|dot-general"
)


class Attr(NamedTuple):
    codec: Codec | None  # None for a constant's value and a parameter's number, which stand in the parentheses
    default: Any = NO_DEFAULT
    optional: bool = False  # whether text may leave it out; `infer` takes the default either way


def optional(codec: Codec, default: Any = None) -> Attr:
    return Attr(codec, default, optional=True)


AXES = Attr(codecs.INTEGERS, ())
OPTIONAL_AXES = optional(codecs.INTEGERS, ())
INTEGER = Attr(codecs.INTEGER)
FLAG = optional(codecs.FLAG, False)
COMPUTATION = Attr(codecs.COMPUTATION)


class Declared(enum.Enum):
    """Whether an op's rule reads the shape that is declared for the result."""

    UNREAD = enum.auto()
    OPTIONAL = enum.auto()
    REQUIRED = enum.auto()


class Op(NamedTuple):
    name: str
    operands: tuple[str, ...]  # the names of those that it always has
    variadic: bool  # whether more may follow
    attrs: Mapping[str, Attr]
    defaults: Mapping[str, Any]
    rule: Callable[..., Shape]
    declared: Declared
    arrays_only: bool  # no operand is a tuple or a token


OPS: dict[str, Op] = {}


def op(names: str, *traits: Trait, arrays_only: bool = True, **attrs: Attr) -> Callable[[Rule], Rule]:
    """Enter opcodes in the table, with their traits and the rule for their result's shape.

    The rule takes operand shapes by position and attributes by keyword, and its signature gives the op's arity.
    It gets the declared shape if it has a parameter `declared`. Its errors read on from the opcode: "needs ...".
    """

    def register(rule: Rule) -> Rule:
        parameters = inspect.signature(rule).parameters
        operands = tuple(name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD)
        variadic = any(each.kind is each.VAR_POSITIONAL for each in parameters.values())
        declared = Declared.UNREAD
        if "declared" in parameters:
            declared = Declared.OPTIONAL if parameters["declared"].default is None else Declared.REQUIRED
        defaults = {name: attr.default for name, attr in attrs.items() if attr.default is not NO_DEFAULT}
        for name in names.split():
            OPS[name] = Op(name, operands, variadic, attrs, defaults, rule, declared, arrays_only)
        for trait in traits:
            trait.update(names.split())
        return rule

    return register


def find_op(opcode: str) -> Op:
    if found := OPS.get(opcode):
        return found
    if _UNSUPPORTED.fullmatch(opcode):
        raise Error(f"the opcode '{opcode}' is not supported")
    longer = [name for name in OPS if name.startswith(opcode.lower())]
    hint = f"; did you mean '{min(longer, key=len)}'?" if longer else suggestion(opcode.lower(), OPS)
    raise Error(f"unknown opcode '{opcode}'{hint}")


def infer(
    opcode: str, operand_shapes: Sequence[Shape], attrs: Mapping[str, Any], declared: Shape | None = None
) -> tuple[Shape, dict[str, Any]]:
    """The result's shape, and the attributes with their defaults. A declared shape is checked, and keeps its layout."""
    record = find_op(opcode)
    filled = {**record.defaults, **attrs}
    try:
        if filled.keys() != record.attrs.keys():
            raise _attribute_error(record, filled)
        _check_operands(record, operand_shapes)
        if record.declared is Declared.UNREAD:
            shape = record.rule(*operand_shapes, **filled)
        elif declared is None and record.declared is Declared.REQUIRED:
            raise Error("needs the shape of its result, which its operands do not give")
        else:
            shape = record.rule(*operand_shapes, declared=declared, **filled)
        if shape is not declared and not (operand_shapes and shape is operand_shapes[0]):
            limits.check_shape(shape)
        if declared is not None and not declared.matches(shape):
            raise Error(f"gives {shape.logical()}, but is declared as {declared.logical()}")
    except Error as error:
        raise Error(f"{opcode} {error.cause}") from None
    return declared or shape, filled


def _attribute_error(record: Op, attrs: Mapping[str, Any]) -> Error:
    for name in attrs:
        if name not in record.attrs:
            return Error(f"has no attribute '{name}'{suggestion(name, record.attrs)}")
    return Error(f"needs the attribute '{next(name for name in record.attrs if name not in attrs)}'")


def _check_operands(record: Op, shapes: Sequence[Shape]) -> None:
    count = len(record.operands)
    if len(shapes) != count and (len(shapes) < count or not record.variadic):
        least = "at least " if record.variadic else ""
        raise Error(f"takes {least}{count} operand{'s' * (count != 1)}, but has {len(shapes)}")
    if record.arrays_only:
        for shape in shapes:
            if not shape.is_array:
                raise Error(f"takes arrays, but one operand is the {shape.dtype} {shape}")
