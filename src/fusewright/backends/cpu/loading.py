"""Makes compiled code callable in this process."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fusewright.backends.cpu import dispatch
from fusewright.backends.cpu.layout import NATIVE_FUNCTIONS
from fusewright.backends.cpu.machine_code import Library
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import EXCHANGES
from fusewright.runtime import custom_calls
from fusewright.runtime.arguments import array_type
from fusewright.runtime.binary import Binary
from fusewright.runtime.cache import Cache
from fusewright.runtime.feeds import Feeds
from fusewright.runtime.host_calls import host_function

if TYPE_CHECKING:
    from fusewright.backends.cpu.exchanges import NativeExchange


def load(binary: Binary, feeds: Feeds, cache: Cache | None) -> Callable[..., Any]:
    entry = binary.module.entry
    calls = [_host_call(instruction, feeds, cache) for instruction in binary.host_calls]
    addresses = [call.address for call in calls]
    functions = np.array(addresses, np.uintp)
    library = Library(binary.code, [binary.symbol], {NATIVE_FUNCTIONS: functions.ctypes.data} if addresses else None)
    return dispatch.bind(
        library.address(binary.symbol),
        [array_type(shape) for parameter in entry.parameters for shape in parameter.shape.leaves()],
        [array_type(shape) for shape in entry.root.shape.leaves()],
        returns_tuple=not entry.root.shape.is_array,
        reused=binary.reused,
        arena_bytes=binary.arena_bytes,
        constants=binary.constants,
        callback=lambda number, pointers: calls[number](pointers),
        owner=(library, functions),
        cache=cache,
    )


def _host_call(instruction: Instruction, feeds: Feeds, cache: Cache | None) -> _HostCall | NativeExchange:
    if instruction.opcode not in EXCHANGES:
        return _HostCall(instruction, feeds)
    from fusewright.backends.cpu.exchanges import NativeExchange  # it needs mpi4py

    return NativeExchange(host_function(instruction, feeds), cache)


class _HostCall:
    """Shows a host function the program's buffers as arrays."""

    def __init__(self, instruction: Instruction, feeds: Feeds) -> None:
        shapes = [*(operand.shape for operand in instruction.operands), *instruction.shape.leaves()]
        self._function = host_function(instruction, feeds)
        self.address = custom_calls.lookup(instruction).address if instruction.opcode == "custom-call" else 0
        self._inputs = len(instruction.operands)
        self._pointers = ctypes.c_size_t * len(shapes)
        self._views = [(ctypes.c_char * shape.byte_size, *array_type(shape)) for shape in shapes]

    def __call__(self, pointers: int) -> None:
        arrays = [
            np.ndarray(dims, dtype, memoryview(memory.from_address(address)))
            for address, (memory, dtype, dims) in zip(self._pointers.from_address(pointers), self._views)
        ]
        self._function(arrays[: self._inputs], arrays[self._inputs :])
