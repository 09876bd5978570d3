"""The PJRT functions that are written in Python. Each gets the address of its struct of arguments."""

from __future__ import annotations

import contextlib
import ctypes
import threading
import traceback
from collections.abc import Callable, Iterator
from ctypes import POINTER, Structure, c_int64, c_size_t, c_void_p
from typing import Any

from jax._src.interpreters import mlir
from jaxlib import xla_client
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from fusewright.errors import Error
from fusewright.jax.plugin.programs import Program
from fusewright.jax.plugin.records import Code, Deletable, Owned, Span, failure, lent

_OFFER = "fusewright_program"
_OFFERED: dict[int, Program] = {}


def message(error: Error) -> str:
    return f"Fusewright: {error}"


def report(exception: BaseException) -> int:
    """The PJRT error for an exception. What is not ours, such as a signal handler's, is raised for the main thread."""
    if isinstance(exception, Error):
        return failure(Code.INVALID_ARGUMENT, message(exception)).hand_over()
    if isinstance(exception, MemoryError):
        return failure(Code.RESOURCE_EXHAUSTED, f"Fusewright: out of memory: {exception}").hand_over()
    if threading.current_thread() is threading.main_thread():
        try:
            raise exception
        finally:
            del exception  # its traceback holds this frame, and the cycle would keep the call's arrays
    return failure(Code.INTERNAL, "".join(traceback.format_exception(exception))).hand_over()


@contextlib.contextmanager
def offered(program: Program, options: Any) -> Iterator[None]:
    """Compiling with these options gives this program. They carry its key, since jaxlib compiles on another thread."""
    options.env_option_overrides = [(_OFFER, id(program))]
    try:
        _OFFERED[id(program)] = program
        yield
    finally:
        _OFFERED.pop(id(program), None)


def _arguments(*fields: tuple[str, Any]) -> Any:
    """The type of a struct of arguments."""
    header = (("size", c_size_t), ("extension", c_void_p), ("handle", POINTER(Owned)))
    return type("Arguments", (Structure,), {"_fields_": (*header, *fields)})


def _program(arguments: Any) -> Program:
    program: Program = ctypes.cast(arguments.handle.contents.object, ctypes.py_object).value
    return program


class _Source(Structure):
    _fields_ = (("size", c_size_t), ("extension", c_void_p), ("code", Span))


_Compile = _arguments(("source", POINTER(_Source)), ("options", Span), ("loaded", c_void_p))
_Serialize = _arguments(("serialized", Deletable))
_Deserialize = _arguments(("serialized", Span), ("loaded", c_void_p))
_Costs = _arguments(("count", c_size_t), ("costs", c_void_p))
_MemoryStats = _arguments(("device", c_int64 * 5), ("host", c_int64 * 5), ("peak", c_int64))


def _compile(address: int) -> None:
    arguments = _Compile.from_address(address)
    options = xla_client.CompileOptions.ParseFromString(bytes(arguments.options))
    if (program := _OFFERED.get(dict(options.env_option_overrides).get(_OFFER, 0))) is None:
        with mlir.make_ir_context() as context:
            program = Program(stablehlo.deserialize_portable_artifact(context, bytes(arguments.source.contents.code)))
    arguments.loaded = program.hand_over()


def _serialize(address: int) -> None:
    arguments = _Serialize.from_address(address)
    arguments.serialized = lent(_program(arguments).serialized)


def _deserialize(address: int) -> None:
    arguments = _Deserialize.from_address(address)
    try:
        module = ir.Module.parse(bytes(arguments.serialized), mlir.make_ir_context())
    except ir.MLIRError as error:
        raise Error(f"these bytes are not an executable of ours: {error}") from None
    arguments.loaded = Program(module).hand_over()


def _costs(address: int) -> None:
    arguments = _Costs.from_address(address)
    costs = _program(arguments).costs
    arguments.count, arguments.costs = len(costs), ctypes.addressof(costs)


def _memory_stats(address: int) -> None:
    arguments = _MemoryStats.from_address(address)
    ctypes.memset(address + _MemoryStats.device.offset, 0, arguments.size - _MemoryStats.device.offset)
    explained = _program(arguments).report
    memory, temporary = explained.memory, explained.temporary_bytes
    arguments.device[1:] = memory.argument_bytes, memory.result_bytes, memory.donated_bytes, temporary
    arguments.peak = memory.argument_bytes + memory.result_bytes - memory.donated_bytes + temporary


FUNCTIONS: dict[str, Callable[[int], None]] = {
    "Client_Compile": _compile,
    "Executable_Serialize": _serialize,
    "Executable_DeserializeAndLoad": _deserialize,
    "Executable_GetCostAnalysis": _costs,
    "Executable_GetCompiledMemoryStats": _memory_stats,
}
