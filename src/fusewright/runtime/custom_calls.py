"""The functions that a `custom-call` may name, once those with a definition have been replaced by it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fusewright.errors import Error, suggestion
from fusewright.ir import lapack
from fusewright.ir.definitions import targets
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.program import calls
from fusewright.runtime.arguments import address_of, checked_leaves
from fusewright.runtime.peers import HostFunction

if TYPE_CHECKING:
    from fusewright.runtime.cache import Cache
    from fusewright.runtime.feeds import Feeds

ON_DEVICE = "FUSEWRIGHT_ON_DEVICE"  # the `api_version` of a call that a back end has made of its own library

_C_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)

Callback = Callable[..., Sequence[Any]]  # as JAX's lowering makes it: from the operands to the results, tokens included


class Host(NamedTuple):
    """What a call may need of the process that runs it."""

    feeds: Feeds
    threads: int | None = None
    cache: Cache | None = None


class Binding(NamedTuple):
    """One call, ready to be made."""

    function: HostFunction
    address: int = 0  # what native code reaches in its place: a C function, or the record of a typed handler
    fail: Callable[[int], None] | None = None  # raises the error that a typed handler has given native code


class Function(NamedTuple):
    bind: Callable[[calls.Call, Host], Binding]
    is_typed: bool = False
    is_in_doubt: bool = False  # a C function that nothing tells from a typed handler


def register(name: str, function: Function) -> None:
    if name in _BUILT_IN or name in _MARKS or name in targets.DEFINITIONS or name.startswith(lapack.PREFIX):
        raise Error(f"the custom call {name!r} is built in, and cannot be replaced")
    _REGISTERED[name] = function


def search_also(finder: Callable[[str], Function | None]) -> None:
    """For names that are neither built in nor registered."""
    _FINDERS.append(finder)


def find(name: str, call: calls.Call) -> Function:
    found = _BUILT_IN.get(name) or _REGISTERED.get(name) or next(filter(None, (each(name) for each in _FINDERS)), None)
    if found is None:
        raise Error(f"custom-call '{call.name}' has the unknown target {name!r}{_hint(name)}", call.place)
    return found


def _hint(unknown: str) -> str:
    if re.match(r"(cu|hip)(solver|sparse|hybrid)?_|__cudnn", unknown):
        lowering = 'jax.jit(f).trace(*args).lower(lowering_platforms=("cpu",))'
        return f", which is for XLA on a GPU; whatever our target, lower for the CPU: {lowering}"
    near = suggestion(unknown, [*_BUILT_IN, *_MARKS, *_REGISTERED, *targets.DEFINITIONS])
    return near or "; fusewright.register_custom_call gives it a function"


def is_identity(call: Instruction) -> bool:
    """Whether the result's leaves are the operands', so that there is no need to run it."""
    if (name := call.attrs["custom_call_target"]) not in _MARKS:
        return False
    operands = Shape.tuple_of(operand.shape for operand in call.operands)
    if not Shape.tuple_of(operands.leaves()).matches(Shape.tuple_of(call.shape.leaves())):
        cause = f"returns its operands, {operands}, but is declared as {call.shape}"
        raise Error(f"custom-call '{call.name}' to {name} {cause}", call.place)
    return True


def attributes_of(call: calls.Call, typed: bool = False) -> dict[str, Any]:
    from fusewright.ir.graph.config import read_config

    try:
        return read_config(call.attributes, typed)
    except Error as error:
        raise call.error(error.cause) from None


def python_function(function: Callable[..., Any]) -> Function:
    return Function(lambda call, _: Binding(functools.partial(_call_python, function, call)))


def _call_python(
    function: Callable[..., Any], call: calls.Call, operands: list[np.ndarray], results: list[np.ndarray]
) -> None:
    """The function gets copies, which it may keep or change."""
    attributes = attributes_of(call)
    try:
        returned = function(*(np.array(x) for x, shape in zip(operands, call.operands) if shape.is_array), **attributes)
    except Exception as error:
        raise call.error(f"raised {type(error).__name__}: {error}") from error
    wanted = [(result, shape) for result, shape in zip(results, call.results) if shape.is_array]
    values = _flat(returned)
    if len(values) != len(wanted):
        raise call.error(f"must return {len(wanted)} array{'s' * (len(wanted) != 1)}, but returned {len(values)}")
    try:
        for n, (value, (result, shape)) in enumerate(zip(values, wanted)):
            (result[...],) = checked_leaves(value, shape, f"result {n}")
    except Error as error:
        raise call.error(f"returned a wrong value: {error.cause}") from None


def _flat(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [leaf for element in value for leaf in _flat(element)]
    return [] if value is None else [value]


def c_function(address: int, owner: object) -> Function:
    """Of XLA's original interface. The `owner` is kept alive."""
    return Function(lambda call, _: Binding(functools.partial(_call_c, address, owner, call), address))


def _call_c(
    address: int, owner: object, call: calls.Call, operands: list[np.ndarray], results: list[np.ndarray]
) -> None:
    ins, outs = (np.array(list(map(address_of, arrays)), np.uintp) for arrays in (operands, results))
    _C_FUNCTION(address)(address_of(outs if call.gives_tuple else results[0]), address_of(ins))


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


def _jax_callback(run: Callable[[Callback, list[np.ndarray], list[np.ndarray]], None], is_typed: bool) -> Function:
    def bind(call: calls.Call, _: Host) -> Binding:
        callback = callbacks[attributes_of(call)["index"]] if (callbacks := _CALLBACKS.get()) else None

        def function(operands: list[np.ndarray], results: list[np.ndarray]) -> None:
            if callback is None:
                raise call.error("reached a JAX Python callback, whose function is not part of the program's text")
            try:
                run(callback, operands, results)
            except Exception as error:
                raise Error(f"a Python callback raised {type(error).__name__}: {error}") from error

        return Binding(function)

    return Function(bind, is_typed)


def _call_with_copies(callback: Callback, operands: list[np.ndarray], results: list[np.ndarray]) -> None:
    """JAX checks the results' types. The function may keep an operand, and change it."""
    for result, value in zip(results, callback(*map(np.array, operands))):
        result[...] = value


def _call_with_buffers(callback: Callback, operands: list[np.ndarray], results: list[np.ndarray]) -> None:
    from fusewright.runtime.buffer_callbacks import call_with_buffers

    call_with_buffers(callback, operands, results)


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
    # Being called is what keeps its operand computed.
    "dce_sink": Function(lambda *_: Binding(lambda *_: None)),
    "xla_buffer_python_cpu_callback": _jax_callback(_call_with_buffers, is_typed=True),
    **dict.fromkeys(_CALLBACK_TARGETS, _jax_callback(_call_with_copies, is_typed=False)),
}
_CALLBACKS: ContextVar[Sequence[Callback]] = ContextVar("callbacks", default=())
_REGISTERED: dict[str, Function] = {}
_FINDERS: list[Callable[[str], Function | None]] = []
