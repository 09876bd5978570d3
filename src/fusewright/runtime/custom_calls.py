"""The targets that a `custom-call` may name, once those with a definition have been replaced by it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from fusewright.errors import Error, suggestion
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.shapes import Shape
from fusewright.runtime.arguments import TOKEN_VALUE, checked_leaves

_C_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)

Callback = Callable[..., Sequence[Any]]  # as JAX's lowering makes it: from the operands to the results, tokens included


class CustomCall(NamedTuple):
    run: Callable[[Instruction, list[np.ndarray]], list[np.ndarray]]  # the operands' leaves to the result's
    is_identity: bool = False  # the result's leaves are the operands', so there is no need to run it
    address: int = 0  # of a C function or LAPACK routine, which native code calls in place of `run`


def register_custom_call(name: str, function: Any) -> None:
    """Give a `custom_call_target` its function, for the programs that are compiled from now on.

    A Python function takes the operands' arrays, and returns an array or nested tuples of arrays.
    A C function, given by ctypes or by its address, is `void function(void *out, const void **in)`.
    """
    from fusewright.ir import definitions, lapack

    if not isinstance(name, str) or not name:
        raise Error(f"the name of a custom call must be a string that is not empty, not {name!r}")
    if name in _BUILT_IN or name in definitions.DEFINITIONS or name.startswith(lapack.PREFIX):
        raise Error(f"the custom call {name!r} is built in, and cannot be replaced")
    if isinstance(function, ctypes._CFuncPtr | ctypes.c_void_p):  # type: ignore[attr-defined]
        address = ctypes.cast(function, ctypes.c_void_p).value or 0
    elif isinstance(function, int) and not isinstance(function, bool):
        address = function
    elif callable(function):
        _REGISTERED[name] = CustomCall(functools.partial(_call_python, function))
        return
    else:
        raise Error(
            f"the custom call {name!r} needs a Python function, a ctypes function or an address, not {function!r}"
        )
    if not 0 < address < 2**64:
        raise Error(f"the custom call {name!r} cannot be at the address {address}")
    _REGISTERED[name] = CustomCall(functools.partial(_call_c, address, function), address=address)


@contextlib.contextmanager
def bound_callbacks(callbacks: Sequence[Callback]) -> Iterator[None]:
    """Give JAX's Python callbacks their functions, in what this thread compiles meanwhile.

    A program holds only a position in the list, so code from the cache serves other functions just as well.
    """
    earlier = _CALLBACKS.set(callbacks)
    try:
        yield
    finally:
        _CALLBACKS.reset(earlier)


def lookup(instruction: Instruction) -> CustomCall:
    from fusewright.ir import definitions, lapack  # most programs that come from the cache need neither

    target = instruction.attrs["custom_call_target"]
    if (routine := lapack.routine_of(instruction)) is not None:
        lapack.plan_of(instruction)
        return CustomCall(lapack.run, address=lapack.address(routine))
    if target in _CALLBACK_TARGETS and (callbacks := _CALLBACKS.get()):
        return CustomCall(functools.partial(_call_back, callbacks[_config(instruction)["index"]]))
    record = _BUILT_IN.get(target) or _REGISTERED.get(target)
    if record is None:
        hint = suggestion(target, [*_BUILT_IN, *_REGISTERED, *definitions.DEFINITIONS])
        hint = hint or "; fusewright.register_custom_call gives it a function"
        raise Error(f"custom-call '{instruction.name}' has the unknown target {target!r}{hint}", instruction.place)
    if record.is_identity:
        operands = Shape.tuple_of(operand.shape for operand in instruction.operands)
        if not Shape.tuple_of(operands.leaves()).matches(Shape.tuple_of(instruction.shape.leaves())):
            raise _error(instruction, f"returns its operands, {operands}, but is declared as {instruction.shape}")
    return record


def _error(call: Instruction, cause: str) -> Error:
    return Error(f"custom-call '{call.name}' to {call.attrs['custom_call_target']} {cause}", call.place)


def _config(call: Instruction) -> dict[str, Any]:
    from fusewright.ir.graph.config import read_config

    try:
        return read_config(call)
    except Error as error:
        raise _error(call, error.cause) from None


def _call_python(function: Callable[..., Any], call: Instruction, operands: list[np.ndarray]) -> list[np.ndarray]:
    """The function gets copies, which it may keep or change."""
    config = _config(call)
    given = (leaf for operand in call.operands for leaf in operand.shape.leaves())
    try:
        returned = function(*(np.array(x) for x, leaf in zip(operands, given) if leaf.is_array), **config)
    except Exception as error:
        raise _error(call, f"raised {type(error).__name__}: {error}") from error
    shapes = [shape for shape in call.shape.leaves() if shape.is_array]
    values = _flat(returned)
    if len(values) != len(shapes):
        raise _error(call, f"must return {len(shapes)} array{'s' * (len(shapes) != 1)}, but returned {len(values)}")
    try:
        arrays = [
            np.array(checked_leaves(x, shape, f"result {n}")[0]) for n, (x, shape) in enumerate(zip(values, shapes))
        ]
    except Error as error:
        raise _error(call, f"returned a wrong value: {error.cause}") from None
    return [arrays.pop(0) if shape.is_array else TOKEN_VALUE for shape in call.shape.leaves()]


def _flat(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [leaf for element in value for leaf in _flat(element)]
    return [] if value is None else [value]


def _call_c(address: int, owner: object, call: Instruction, operands: list[np.ndarray]) -> list[np.ndarray]:
    """The `owner` is here to be kept alive."""
    inputs = [np.ascontiguousarray(x) for x in operands]
    outputs = [
        np.zeros(shape.dims, shape.dtype.numpy) if shape.is_array else TOKEN_VALUE for shape in call.shape.leaves()
    ]
    ins, outs = (np.array([x.ctypes.data for x in arrays], np.uintp) for arrays in (inputs, outputs))
    _C_FUNCTION(address)((outs if call.shape.is_tuple else outputs[0]).ctypes.data, ins.ctypes.data)
    return outputs


def _pass_through(instruction: Instruction, operands: list[np.ndarray]) -> list[np.ndarray]:
    return operands


def _call_back(callback: Callback, call: Instruction, operands: list[np.ndarray]) -> list[np.ndarray]:
    """JAX checks the results' types. Both sides get copies, since the function may keep an array and change it."""
    try:
        return [np.array(result) for result in callback(*map(np.array, operands))]
    except Exception as error:
        raise Error(f"a Python callback raised {type(error).__name__}: {error}") from error


def _unbound_callback(instruction: Instruction, operands: list[np.ndarray]) -> list[np.ndarray]:
    raise Error(
        f"custom-call '{instruction.name}' reached a JAX Python callback"
        f" ({instruction.attrs['custom_call_target']}), whose function is not part of the program's text",
        instruction.place,
    )


_MARKS = (
    "Sharding",
    "SPMDFullToShardShape",
    "SPMDShardToFullShape",
    "xla.sdy.FuncResultSharding",
    "xla.sdy.GlobalToLocalShape",
    "xla.sdy.LocalToGlobalShape",
    "LayoutConstraint",
    "annotate_device_placement",
)
_CALLBACK_TARGETS = [
    f"xla_{interface}python_{device}_callback"
    for interface in ("", "ffi_", "ffi_partitioned_")
    for device in ("cpu", "gpu")
]
_BUILT_IN = {
    "dce_sink": CustomCall(lambda call, operands: []),  # being called is what keeps its operand computed
    **dict.fromkeys(_MARKS, CustomCall(_pass_through, is_identity=True)),
    **dict.fromkeys(_CALLBACK_TARGETS, CustomCall(_unbound_callback)),
}
_CALLBACKS: ContextVar[Sequence[Callback]] = ContextVar("callbacks", default=())
_REGISTERED: dict[str, CustomCall] = {}
