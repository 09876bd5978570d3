"""Makes compiled code callable in this process."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusewright.backends.cpu import dispatch
from fusewright.backends.cpu.entry import ENTRY
from fusewright.backends.cpu.machine_code import Library
from fusewright.hlo.dtypes import TOKEN
from fusewright.hlo.graph import Instruction
from fusewright.hlo.shapes import Shape
from fusewright.loops.ir import Buffer
from fusewright.memory.arena import ALIGNMENT, Arena
from fusewright.runtime import custom_calls
from fusewright.runtime.arguments import TOKEN_VALUE

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Binary:
    """All that running a program takes."""

    code: bytes
    constants: Array
    arena_bytes: int
    host_calls: list[Instruction]


def pack_constants(values: Mapping[Buffer, Array], layout: Arena) -> Array:
    padded = np.zeros(layout.size + ALIGNMENT, np.uint8)
    start = -padded.ctypes.data % ALIGNMENT
    block = padded[start : start + layout.size]
    for buffer, offset in layout.offsets.items():
        block[offset : offset + buffer.byte_size] = values[buffer].reshape(-1).view(np.uint8)
    return block


class Loaded:
    """`call` takes the parameters' leaves. If it returns None, `raise_failure` says why."""

    def __init__(self, binary: Binary, parameters: Sequence[Shape], result: Shape) -> None:
        self._host = _Host(binary.host_calls)
        library = Library(binary.code, [ENTRY])
        self.call: Callable[..., Any] = dispatch.bind(
            library.address(ENTRY),
            [_leaf(shape) for parameter in parameters for shape in parameter.leaves()],
            [_leaf(shape) for shape in result.leaves()],
            returns_tuple=not result.is_array,
            arena_bytes=binary.arena_bytes,
            constants=binary.constants,
            callback=dispatch.HostCallback(self._host.call) if binary.host_calls else None,
            owner=library,
        )

    def raise_failure(self) -> None:
        raise vars(self._host.failures).pop("error")


def _leaf(shape: Shape) -> dispatch.Leaf:
    return (TOKEN_VALUE.dtype, TOKEN_VALUE.shape) if shape.dtype is TOKEN else (shape.dtype.numpy, shape.dims)


class _Host:
    def __init__(self, calls: Sequence[Instruction]) -> None:
        self._calls = calls
        self.failures = threading.local()

    def call(self, number: int, pointers: Any) -> int:
        try:
            instruction = self._calls[number]
            shapes = [*(operand.shape for operand in instruction.operands), *instruction.shape.leaves()]
            arrays = [_view(pointers[n], shape) for n, shape in enumerate(shapes)]
            count = len(instruction.operands)
            for target, value in zip(arrays[count:], custom_calls.lookup(instruction).run(instruction, arrays[:count])):
                target[...] = value
        except BaseException as error:  # it cannot pass through native code, so it is raised again beyond that
            self.failures.error = error
            return 1
        return 0


def _view(address: int, shape: Shape) -> Array:
    dtype, dims = _leaf(shape)
    if not shape.byte_size:
        return np.empty(dims, dtype)
    return np.frombuffer(memoryview((ctypes.c_char * shape.byte_size).from_address(address)), dtype).reshape(dims)
