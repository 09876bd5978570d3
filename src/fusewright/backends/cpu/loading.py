"""Makes compiled code callable in this process."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fusewright.backends.cpu import dispatch, marks
from fusewright.backends.cpu.layout import NATIVE_FUNCTIONS
from fusewright.backends.cpu.machine_code import Library
from fusewright.ir.program import calls
from fusewright.runtime import host_calls
from fusewright.runtime.arguments import array_type
from fusewright.runtime.binary import Binary
from fusewright.runtime.custom_calls import Binding, Host

if TYPE_CHECKING:
    from fusewright.backends.cpu.exchanges import NativeExchange

# Programs that differ only in their names and in the shapes of their arrays have the same code.
_LOADED = weakref.WeakValueDictionary[bytes, Library]()


def load(binary: Binary, host: Host, flush_bits: int) -> Callable[..., Any]:
    entry, names = binary.module.entry, binary.names
    bound = [_host_call(call, host) for call in binary.host_calls]
    addresses = [call.address for call in bound]
    functions = np.array(addresses, np.uintp)
    library = _library(binary, functions) if isinstance(binary.code, bytes) else None
    return dispatch.bind(
        library.address(binary.symbol) if library else binary.code.late_entry,
        [array_type(shape) for parameter in entry.parameters for shape in parameter.shape.leaves()],
        [array_type(shape) for shape in entry.root.shape.leaves()],
        flush_bits=flush_bits,
        returns_tuple=not entry.root.shape.is_array,
        has_tasks=binary.has_tasks,
        reused=binary.reused,
        arena_bytes=binary.arena_bytes,
        constants=binary.constants,
        callback=lambda n, address: bound[n](address) if n >= 0 else marks.publish(names, n, address),
        owner=(library or binary.code, functions),
        cache=host.cache,
    )


def _library(binary: Binary, functions: np.ndarray) -> Library:
    if functions.size:
        return Library(binary.code, [binary.symbol], {NATIVE_FUNCTIONS: functions.ctypes.data})
    if not (library := _LOADED.get(binary.code)):
        library = _LOADED[binary.code] = Library(binary.code, [binary.symbol])
    return library


def _host_call(call: calls.Call, host: Host) -> _HostCall | NativeExchange:
    binding = host_calls.bind(call, host)
    if not isinstance(call.callee, calls.Exchange):
        return _HostCall(call, binding)
    from fusewright.backends.cpu.exchanges import NativeExchange  # it needs mpi4py

    return NativeExchange(binding.function, host.cache)


class _HostCall:
    """Shows a host function the program's buffers as arrays."""

    def __init__(self, call: calls.Call, binding: Binding) -> None:
        shapes = [*call.operands, *call.results]
        self._function, self.address, self._fail = binding
        self._inputs = len(call.operands)
        self._pointers = ctypes.c_size_t * len(shapes)
        self._views = [(ctypes.c_char * shape.byte_size, *array_type(shape)) for shape in shapes]

    def __call__(self, pointers: int) -> None:
        if self._fail:  # native code has called the handler itself, and this is its error
            self._fail(pointers)
        arrays = [
            np.ndarray(dims, dtype, memoryview(memory.from_address(address)))
            for address, (memory, dtype, dims) in zip(self._pointers.from_address(pointers), self._views)
        ]
        self._function(arrays[: self._inputs], arrays[self._inputs :])
