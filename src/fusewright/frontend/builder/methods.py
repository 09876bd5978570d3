"""A method for each row of the op table."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Callable
from typing import Any

from fusewright.errors import Error
from fusewright.frontend.builder.attributes import annotation
from fusewright.frontend.builder.core import Core
from fusewright.frontend.builder.values import Value
from fusewright.ir.graph.ops import NO_DEFAULT, OPS, Declared, Op

_Parameter = inspect.Parameter


def method_name(opcode: str) -> str:
    name = opcode.replace("-", "_")
    return f"{name}_" if keyword.iskeyword(name) else name


def add_methods(cls: type[Core]) -> type[Core]:
    """Give a class each method that is not written by hand."""
    for opcode, op in sorted(OPS.items()):
        if not hasattr(cls, method_name(opcode)):
            setattr(cls, method_name(opcode), _method(op))
    return cls


def _method(op: Op) -> Callable[..., Value]:
    positional = [] if op.variadic else ["shape"] * (op.declared is Declared.REQUIRED) + list(op.attrs)

    def method(self: Core, /, *args: Any, **attrs: Any) -> Value:
        count = len(op.operands)
        if len(args) - count > len(positional) or any(isinstance(arg, Value) for arg in args[count:]):
            count = len(args)  # either it is variadic, or shape inference will say that they are too many
        for name, value in zip(positional, args[count:]):
            if name in attrs:
                raise Error(f"{op.name} got '{name}' twice")
            attrs[name] = value
        return self._call(op, args[:count], attrs)

    method.__name__ = method_name(op.name)
    method.__qualname__ = f"Builder.{method.__name__}"
    method.__doc__ = f"HLO's `{op.name}`."
    method.__signature__ = _signature(op)  # type: ignore[attr-defined]
    return method


def _signature(op: Op) -> inspect.Signature:
    parameters = [_Parameter("self", _Parameter.POSITIONAL_ONLY)]
    parameters += [_Parameter(name, _Parameter.POSITIONAL_ONLY, annotation="Operand") for name in op.operands]
    kind: Any = _Parameter.POSITIONAL_OR_KEYWORD
    if op.variadic:
        parameters.append(_Parameter("operands", _Parameter.VAR_POSITIONAL, annotation="Operand"))
        kind = _Parameter.KEYWORD_ONLY
    if op.declared is Declared.REQUIRED:
        parameters.append(_Parameter("shape", kind, annotation="ResultShape"))
    for name, attr in op.attrs.items():
        default = _Parameter.empty if attr.default is NO_DEFAULT else attr.default
        if default is _Parameter.empty and parameters[-1].default is not _Parameter.empty:
            kind = _Parameter.KEYWORD_ONLY  # Python cannot spell a required position after an optional one
        spelt = annotation(attr) + " | None" * (default is None)
        parameters.append(_Parameter(name, kind, default=default, annotation=spelt))
    if op.declared is not Declared.REQUIRED:
        parameters.append(_Parameter("shape", _Parameter.KEYWORD_ONLY, default=None, annotation="ResultShape | None"))
    return inspect.Signature(parameters, return_annotation="Value")
