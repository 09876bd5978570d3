"""The ways to give PJRT one of its functions.

Each takes a struct: its size, an extension, usually a handle, and then inputs and outputs. It returns an error or null.
All are native code, since jaxlib calls most where Python cannot run.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import POINTER, Structure, c_size_t, c_void_p
from typing import Any

from fusewright.backends.llvm.builder import Function, Operand, Value, at, cast, copy_bytes
from fusewright.jax.plugin.records import Failure
from fusewright.jax.plugin.references import call_python, lasting

ENTRIES: dict[str, Function] = {}


def _arguments(fields: dict[str, Any]) -> Any:
    return type("Arguments", (Structure,), {"_fields_": (("size", c_size_t), ("extension", c_void_p), *fields.items())})


class _Question(Structure):
    _fields_ = (("size", c_size_t), ("extension", c_void_p), ("handle", c_void_p), ("answer", c_void_p))


def _define(names: str, write: Callable[[Value], Operand], arguments: Any = _Question) -> Function:
    entry = Function(names.split()[0], write, POINTER(Failure), POINTER(arguments))
    ENTRIES.update(dict.fromkeys(names.split(), entry))
    return entry


def native(names: str, /, **fields: Any) -> Callable[[Callable[[Value], Operand]], Function]:
    """For a function that is written with the builder. The fields are those of its struct, after the extension."""
    return lambda write: _define(names, write, _arguments(fields))


def in_python(names: str, /, **fields: Any) -> Callable[[Callable[[Any], None]], Function]:
    """For a Python function, which gets the struct. It must not be one that jaxlib calls where Python cannot run."""

    def define(function: Callable[[Any], None]) -> Function:
        arguments = _arguments(fields)
        callee = lasting(f"{names.split()[0]}.python", lambda address: function(arguments.from_address(address)))
        return _define(names, lambda args: call_python(callee, args))

    return define


def answer_with_field(names: str, field: Any) -> None:
    """The answer is that field of the handle's record."""
    _define(names, lambda args: copy_bytes(at(args).answer, cast(args.handle, c_void_p) + field.offset, field.size))


def answer_always(names: str, value: Any) -> None:
    answer = lasting(f"{names.split()[0]}.answer", value)
    _define(names, lambda args: copy_bytes(at(args).answer, answer, ctypes.sizeof(value)))


def return_always(names: str, error: Failure | None = None) -> Function:
    returned = None if error is None else lasting(f"{names.split()[0]}.error", error)
    return _define(names, lambda args: returned)
